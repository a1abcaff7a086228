"""The task descriptor that Eileen Yoon's article dissects, encoded from its named fields.

It is a 1×1 convolution from X[1,8,4,1] to Y[1,3,4,1], on three of four cores.
"""

# ruff: noqa: C408  (keywords read like the disassembler's listing)

from collections.abc import Mapping

import numpy as np

from ...hdl.config import LINE_BYTES
from ...hdl.errors import InputError
from ...hdl.registers import Format, Placement
from ..formats.descriptor import Descriptor
from ..formats.kernel import pack_kernel
from ..formats.program import KERNEL_BAR, Program
from ..formats.tensor import Tensor

__all__ = ["article_descriptor", "article_program"]

_X = Tensor.planar("x", 4, (1, 8, 4, 1))
_Y = Tensor.planar("y", 5, (1, 3, 4, 1))

_PLANAR_FP16 = dict(FmtMode=1, Truncate=3, MemFmt=2, Interleave=1)
_BY_DMA = dict(
    DMAFmt=1, DMAInterleave=1, AliasConvSrc=1, AliasConvRslt=1, AliasPlanarSrc=1, AliasPlanarRslt=1
)


def _strides(block: str, tensor: Tensor) -> dict[str, Mapping[str, int]]:
    whole, plane, row, _ = tensor.strides
    steps = dict(Row=row, Plane=plane, Depth=whole, Group=whole)
    return {f"{block}.{name}Stride": dict(Stride=step) for name, step in steps.items()}


_REGISTERS: dict[str, Mapping[str, int]] = {
    "Header.Id": dict(EON=1),
    "Header.LogEvents": dict(LogEvents=0x42A),
    "Header.DebugLogEvents": dict(DebugLogEvents=0xFFF86A),
    "Header.Flags": dict(SPL=1, TSR=1, TSE=1, SrcLoc=1, DstLoc=1),
    "Header.Bars": dict(RBase0=_X.bar, RBE0=1, WBase=_Y.bar, WBE=1, ENE=3),
    "Header.KernelBars": dict(KBase0=KERNEL_BAR, KBE0=1),
    "KernelDMASrc.Cfg": dict(En=1),
    **{f"KernelDMASrc.CoeffDMAConfig[{k}]": dict(En=k < 3, CacheHint=2) for k in range(16)},
    **{f"KernelDMASrc.CoeffBaseAddr[{k}]": dict(Addr=k * LINE_BYTES) for k in range(3)},
    **{f"KernelDMASrc.CoeffBfrSize[{k}]": dict(MemBfrSize=LINE_BYTES) for k in range(16)},
    **{f"KernelDMASrc.SpareConfig[{k}]": dict(CacheHint=2) for k in range(4)},
    **{f"KernelDMASrc.SpareSize[{k}]": dict(MemBfrSize=LINE_BYTES) for k in range(4)},
    "Common.InDim": dict(Win=1, Hin=4),
    "Common.InDepth": dict(Din=1),
    "Common.ChCfg": dict(InFmt=Format.FP16, OutFmt=Format.FP16),
    "Common.Cin": dict(Cin=8),
    "Common.Cout": dict(Cout=3),
    "Common.OutDim": dict(Wout=1, Hout=4),
    "Common.OutDepth": dict(Dout=1),
    "Common.ConvCfg": dict(Kw=1, Kh=1, Sx=1, Sy=1, Ox=1, Oy=1),
    "Common.DepthCfg": dict(Value=0x2041),
    "Common.GroupConvCfg": dict(NumGroups=1, UnicastCin=1),
    "Common.TileCfg": dict(TileHeight=4),
    "Common.Cfg": dict(
        SourceSelect=1, SmallSourceMode=1, ShPref=4, ShMin=4, ShMax=4, ActiveNE=2, AccDoubleBufEn=1
    ),
    "Common.TaskInfo": dict(NID=1),
    "TileDMASrc.DMAConfig": dict(En=1, CacheHint=2, CacheHintReuse=14, CacheHintNoReuse=12),
    "TileDMASrc.Src2DMAConfig": dict(CacheHint=2, CacheHintReuse=2, CacheHintNoReuse=2),
    **_strides("TileDMASrc", _X),
    "TileDMASrc.Fmt": _PLANAR_FP16,
    "TileDMASrc.Extra": dict(Bit8=1),
    "L2.SourceCfg": dict(SourceType=Placement.DMA, **_BY_DMA),
    "L2.SourceChannelStride": dict(Stride=0x10),
    **{f"L2.Source{name}Stride": dict(Stride=0x80) for name in ("Row", "Depth", "Group")},
    "L2.ResultCfg": dict(ResultType=Placement.DMA, L2BfrMode=1, **_BY_DMA),
    "L2.ResultBase": dict(Addr=0x200),
    "NE.KernelCfg": dict(KernelFmt=Format.FP16, PalettizedBits=8),
    "NE.MACCfg": dict(BinaryPoint=28, Bit20=1),
    "NE.PostScale": dict(PostScale=0x3C00),
    "TileDMADst.DMAConfig": dict(En=1, CacheHint=3, L2BfrMode=1),
    **_strides("TileDMADst", _Y),
    "TileDMADst.Fmt": dict(ZeroPadLast=1, ZeroPadFirst=1, **_PLANAR_FP16),
}


def article_descriptor() -> Descriptor:
    return Descriptor(
        {
            f"{register}.{name}": value
            for register, fields in _REGISTERS.items()
            for name, value in fields.items()
        }
    )


def article_program(weights: np.ndarray) -> Program:
    """The descriptor with 3×8 `weights`, which the article does not give, as its kernel."""
    if np.shape(weights) != (3, 8):
        raise InputError(f"the article's convolution takes 3×8 weights, not {np.shape(weights)}")
    taps = np.asarray(weights, np.float16)[:, :, None, None]
    kernel = pack_kernel(taps, cores=4, block_channels=1).data
    return Program.from_tasks([article_descriptor()], kernel=kernel, inputs=[_X], outputs=[_Y])
