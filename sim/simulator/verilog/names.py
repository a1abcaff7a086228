"""Python's and Apple's names and words, as Verilog and C spell them."""

import re
from collections import Counter

__all__ = ["Namespace", "comment", "escaped", "quoted", "snake_case"]

# SystemVerilog's, since many tools read every file as that.
_KEYWORDS = frozenset(
    """
    accept_on alias always always_comb always_ff always_latch and assert assign assume automatic
    before begin bind bins binsof bit bool break buf bufif0 bufif1 byte case casex casez cell
    chandle checker class clocking cmos config const constraint context continue cover covergroup
    coverpoint cross deassign default defparam design disable dist do edge else end endcase
    endchecker endclass endclocking endconfig endfunction endgenerate endgroup endinterface
    endmodule endpackage endprimitive endprogram endproperty endsequence endspecify endtable endtask
    enum event eventually expect export extends extern final first_match for force foreach forever
    fork forkjoin function generate genvar global highz0 highz1 if iff ifnone ignore_bins
    illegal_bins implements implies import incdir include initial inout input inside instance int
    integer interconnect interface intersect join join_any join_none large let liblist library local
    localparam logic longint macromodule mailbox matches medium modport module nand negedge nettype
    new nexttime nmos nor noshowcancelled not notif0 notif1 null or output package packed parameter
    pmos posedge primitive priority process program property protected pull0 pull1 pulldown pullup
    pulsestyle_ondetect pulsestyle_onevent pure rand randc randcase randsequence rcmos real realtime
    ref reg reject_on release repeat restrict return rnmos rpmos rtran rtranif0 rtranif1 s_always
    s_eventually s_nexttime s_until s_until_with scalared semaphore sequence shortint shortreal
    showcancelled signed small soft solve specify specparam static string strong strong0 strong1
    struct super supply0 supply1 sync_accept_on sync_reject_on table tagged task this throughout
    time timeprecision timeunit tran tranif0 tranif1 tri tri0 tri1 triand trior trireg type typedef
    union unique unique0 unsigned until until_with untyped use uwire var vectored virtual void wait
    wait_order wand weak weak0 weak1 while wildcard wire with within wone wor wreal xnor xor
    """.split()  # noqa: SIM905
)
_DIRECTIVE = re.compile(r"\s*(verilator|synthesis|synopsys|pragma|cadence|ambit|coverage)", re.I)


def snake_case(name: str) -> str:
    """`mac_lane` for `MacLane`, and `tile_dma_src_fmt` for `TileDMASrc.Fmt`."""
    return "_".join(re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+", name)).lower()


def escaped(name: str) -> str:
    """A name that others rely on, which therefore has to stay as it is."""
    if re.fullmatch(r"[A-Za-z_][\w$]*", name, re.ASCII) and name not in _KEYWORDS:
        return name
    return "\\" + re.sub(r"[^!-~]|[`\"]", lambda odd: f"u{ord(odd[0]):x}", name) + " "


def quoted(text: str) -> str:
    """A string literal."""
    plain = (chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:03o}" for c in text.encode())
    return '"{}"'.format("".join(plain)).replace("\\012", "\\n")


def comment(text: str) -> list[str]:
    """Lines of comment, none of which a tool would take for a directive."""
    lines = (f"- {line}" if _DIRECTIVE.match(line) else line for line in text.splitlines())
    return [f"// {line}".rstrip() for line in lines]


class Namespace:
    """Hands out identifiers that differ from each other, from the keywords and from `outer`."""

    def __init__(self, outer: str) -> None:
        self._outer = outer
        self._taken: set[str] = set()
        self._tries: Counter[str] = Counter()

    def keep(self, name: str) -> str:
        self._taken.add(name)
        return escaped(name)

    def claim(self, hint: str) -> str:
        """A name like `hint`."""
        stem = "_".join(re.findall("[A-Za-z0-9]+", hint)) or "unnamed"
        stem = f"n{stem}" if stem[0].isdigit() else stem
        name = f"{stem}_" if stem in _KEYWORDS or stem == self._outer else stem
        while name in self._taken:
            self._tries[stem] += 1
            name = f"{stem}_{self._tries[stem] + 1}"
        return self.keep(name)

    def invent(self) -> str:
        """A name for a net that has none in the source: `_1_`, `_2_` and so on."""
        self._tries[""] += 1
        name = f"_{self._tries['']}_"
        return self.invent() if name in self._taken else self.keep(name)
