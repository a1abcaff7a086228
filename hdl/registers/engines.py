"""What the planar engine (PE) and the multiply-accumulate cores (NE) compute."""

from .schema import ASSUMED, NAMED, PROGRAMS, SILICON, UNKNOWN, Block, Field, Register
from .values import (
    AfterReduction,
    BinaryPoint,
    Format,
    NeuralOpMode,
    NonlinearMode,
    PlanarOpMode,
    Reduction,
    SecondSource,
)

__all__ = ["NE", "PE"]

PE = Block(
    "PE",
    0x08800,
    "The planar engine: element-wise operations and reductions",
    Register(
        "Cfg",
        0x00,
        Field("Reduction", 0, 2, PROGRAMS, "How a plane or a window is folded", values=Reduction),
        Field("OpMode", 2, 3, PROGRAMS, "How the two sources combine", values=PlanarOpMode),
        Field("ReluEn", 5, 1, PROGRAMS, "Negative results become 0"),
        Field("Cond", 6, 1, PROGRAMS, "Take the absolute value"),
        Field("AfterReduction", 12, 2, PROGRAMS, "A reduction's last step", values=AfterReduction),
        Field("FirstSrc", 16, 1, PROGRAMS, "Source 1 is negated"),
        Field("SecSrc", 18, 2, PROGRAMS, "How source 2 takes part", values=SecondSource),
    ),
    Register(
        "BiasScale",
        0x04,
        Field("Bias", 0, 16, PROGRAMS, "Added after Scale", floating=True),
        Field("Scale", 16, 16, PROGRAMS, "Multiplies the combined value", floating=True),
    ),
    Register(
        "PreScale",
        0x08,
        Field("Epsilon", 0, 16, PROGRAMS, "Added to a reduction after FinalScale", floating=True),
        Field("PreScale", 16, 16, PROGRAMS, "Multiplies source 1", floating=True),
    ),
    Register(
        "FinalScale",
        0x0C,
        Field("FinalScale", 0, 32, PROGRAMS, "Multiplies a reduction's total", floating=True),
    ),
)

NE = Block(
    "NE",
    0x0C800,
    "The cores: convolution, then scale and activation",
    Register(
        "KernelCfg",
        0x00,
        Field("KernelFmt", 0, 2, PROGRAMS, "Type of the coefficients", values=Format),
        Field("PalettizedEn", 2, 1, PROGRAMS, "Coefficients index a palette of type KernelFmt"),
        Field("PalettizedBits", 4, 4, PROGRAMS, "Width of a palette index", allowed=(1, 4, 8)),
        Field("SparseFmt", 8, 1, PROGRAMS, "Zero coefficients are left out and marked in masks"),
        Field("GroupKernelReuse", 10, 1, NAMED, "Clear in every known program"),
        Field("Bit12", 12, 1, UNKNOWN, "Occurs in planar tasks"),
        Field("Bit14", 14, 1, UNKNOWN, "Occurs in planar tasks"),
        Field("SparseBinary", 15, 1, PROGRAMS, "Masks only: a set bit is the palette's entry 0"),
        Field("Bit16", 16, 1, UNKNOWN, "Occurs where an earlier task writes the coefficients"),
    ),
    Register(
        "MACCfg",
        0x04,
        Field("OpMode", 0, 3, PROGRAMS, "Sum, take the maximum, or copy", values=NeuralOpMode),
        Field("KernelMode", 3, 1, PROGRAMS, "No coefficients: every weight is 1"),
        Field("BiasMode", 4, 1, PROGRAMS, "Each block has channel biases, after any scales"),
        Field("MatrixBiasEn", 6, 1, NAMED, "Clear in every known program", allowed=(0,)),
        Field(
            "BinaryPoint",
            8,
            5,
            ASSUMED,
            "Scales the sum; 28 in every known convolution",
            values=BinaryPoint,
        ),
        Field("PostScaleMode", 14, 1, ASSUMED, "Each block opens with channel scales"),
        Field("NonlinearMode", 16, 2, SILICON, "The activation", values=NonlinearMode),
        Field("Bit18", 18, 1, UNKNOWN, "Occurs in a bilinear upsampling"),
        Field("Bit20", 20, 1, UNKNOWN, "Set in every neural task; a sigmoid goes wrong without it"),
    ),
    Register(
        "MatrixVectorBias", 0x08, Field("MatrixVectorBias", 0, 16, NAMED, "0 in known programs")
    ),
    Register(
        "AccBias",
        0x0C,
        Field("AccBias", 0, 16, PROGRAMS, "The first term of every sum", floating=True),
        Field(
            "AccBiasShift",
            16,
            5,
            ASSUMED,
            "The biases of a sum of integers count 2^this times; 0 in known programs",
            allowed=range(16),
        ),
    ),
    Register(
        "PostScale",
        0x10,
        Field("PostScale", 0, 16, SILICON, "Multiplies the sum before activation", floating=True),
        Field("PostRightShift", 16, 5, ASSUMED, "Then divides it by this power of two"),
    ),
)
