"""Models of the ECP5's block RAM and multiplier, for which Yosys has only empty boxes.

They cover the modes that `synth_ecp5` uses, and follow our reading of its mapping rules.
"""

__all__ = ["HARD_BLOCKS"]


def _pins(name: str, width: int) -> str:
    """The pins of a bus, highest first: the cells have no vectors."""
    return ", ".join(f"{name}{bit}" for bit in reversed(range(width)))


_IGNORED = (
    *("REGMODE_A", "REGMODE_B", "RESETMODE", "ASYNC_RESET_RELEASE", "CSDECODE_A", "CSDECODE_B"),
    *("CLKAMUX", "CLKBMUX", "WRITEMODE_A", "WRITEMODE_B", "GSR"),
    *(f"INITVAL_{row:02X}" for row in range(64)),  # the chip's are all zero
)

HARD_BLOCKS = f"""
module MULT18X18D(
  input {_pins("A", 18)}, {_pins("B", 18)}, {_pins("C", 18)}, SIGNEDA, SIGNEDB, SOURCEA, SOURCEB,
  output {_pins("P", 36)}
);
  wire signed [18:0] a = {{SIGNEDA & A17, {_pins("A", 18)}}};
  wire signed [18:0] b = {{SIGNEDB & B17, {_pins("B", 18)}}};
  assign {{{_pins("P", 36)}}} = a * b;
endmodule

module DP16KD(
  input CLKA, CEA, OCEA, WEA, RSTA, {_pins("CSA", 3)}, {_pins("ADA", 14)}, {_pins("DIA", 18)},
  input CLKB, CEB, OCEB, WEB, RSTB, {_pins("CSB", 3)}, {_pins("ADB", 14)}, {_pins("DIB", 18)},
  output {_pins("DOA", 18)}, {_pins("DOB", 18)}
);
  parameter DATA_WIDTH_A = 18, DATA_WIDTH_B = 18, {", ".join(f"{name} = 0" for name in _IGNORED)};
  wire [13:0] address_a = {{{_pins("ADA", 14)}}}, address_b = {{{_pins("ADB", 14)}}};
  wire [17:0] in_a = {{{_pins("DIA", 18)}}}, in_b = {{{_pins("DIB", 18)}}};
  reg [35:0] rows [0:511];
  reg [35:0] out_a = 0, out_b = 0;
  integer row;
  initial for (row = 0; row < 512; row = row + 1) rows[row] = 0;
  assign {{{_pins("DOB", 18)}, {_pins("DOA", 18)}}} =
    DATA_WIDTH_B == 36 ? out_b : {{out_b[17:0], out_a[17:0]}};

  // A row is four bytes of nine bits. Ports under nine bits wide skip each ninth.
  function integer place(input integer width, input [13:0] address);
    place = width >= 9 ? address[4:3] / (width / 9) * width
      : 9 * address[4:3] + address[2:0] / width * width;
  endfunction

  // The bits of its row that a port writes. The lowest address bits of a wide one enable bytes.
  function [35:0] written(input integer width, input [13:0] address);
    written = ((37'd1 << width) - 1 & (width < 18 ? ~36'd0 : {{{{9{{address[3]}}}},
      {{9{{address[2]}}}}, {{9{{address[1]}}}}, {{9{{address[0]}}}}}})) << place(width, address);
  endfunction

  wire [35:0] mask_a = CEA & WEA ? written(DATA_WIDTH_A, address_a) : 0;
  wire [35:0] mask_b = CEB & WEB ? written(DATA_WIDTH_B, address_b) : 0;
  wire meet = address_a[13:5] == address_b[13:5];

  // Bits that the other port is writing are undefined, so they read as the wrong ones.
  always @(posedge CLKA) if (CEA) begin
    out_a <= RSTA ? 0
      : (rows[address_a[13:5]] ^ (meet ? mask_b : 0)) >> place(DATA_WIDTH_A, address_a);
    if (mask_a) rows[address_a[13:5]] <= rows[address_a[13:5]] & ~mask_a
      | {{in_b, in_a}} << place(DATA_WIDTH_A, address_a) & mask_a;
  end
  always @(posedge CLKB) if (CEB) begin
    out_b <= RSTB ? 0
      : (rows[address_b[13:5]] ^ (meet ? mask_a : 0)) >> place(DATA_WIDTH_B, address_b);
    if (mask_b) rows[address_b[13:5]] <= rows[address_b[13:5]] & ~mask_b
      | {{18'd0, in_b}} << place(DATA_WIDTH_B, address_b) & mask_b;
  end
endmodule
"""
