// Gives the chip one cycle of reset, makes the accesses of host.hex, and dumps its memory.
// Any X on an output is printed, and ends the run.
module bench;
  parameter [31:0] BYTES = 64, WORDS = 1;
  localparam WRITE = 0, READ = 1, WAIT = 2;

  reg clk = 0, rst = 1;
  always #1 clk = ~clk;

  reg write = 0, write_data = 0, read = 0;
  reg [3:0] kind = 0;
  reg [27:0] address = 0;
  reg [31:0] word = 0;
  wire irq, s_awready, s_wready, s_bvalid, s_arready, s_rvalid;
  wire [1:0] s_bresp, s_rresp;
  wire [31:0] s_rdata;

  reg rvalid = 0, bvalid = 0;
  reg [5:0] rid = 0;
  reg [7:0] left = 0;
  reg [31:0] row = 0;
  reg [8*BYTES-1:0] memory [0:WORDS-1];
  wire awvalid, wvalid, wlast, bready, arvalid, rready;
  wire [1:0] awburst, arburst;
  wire [2:0] awsize, arsize;
  wire [5:0] awid, arid;
  wire [7:0] awlen, arlen;
  wire [31:0] awaddr, araddr;
  wire [BYTES-1:0] wstrb;
  wire [8*BYTES-1:0] wdata;
  wire taken = awvalid & wvalid;

  // The memory leaves its data unknown while that is not valid.
  anesim_chip chip (
    .clk(clk), .rst(rst), .irq(irq),
    .s_axil_awvalid(write), .s_axil_awready(s_awready), .s_axil_awaddr(address[21:0]),
    .s_axil_wvalid(write_data), .s_axil_wready(s_wready), .s_axil_wdata(word), .s_axil_wstrb(4'hf),
    .s_axil_bvalid(s_bvalid), .s_axil_bready(1'b1), .s_axil_bresp(s_bresp),
    .s_axil_arvalid(read), .s_axil_arready(s_arready), .s_axil_araddr(address[21:0]),
    .s_axil_rvalid(s_rvalid), .s_axil_rready(1'b1), .s_axil_rdata(s_rdata), .s_axil_rresp(s_rresp),
    .m_axi_awvalid(awvalid), .m_axi_awready(taken), .m_axi_awid(awid), .m_axi_awaddr(awaddr),
    .m_axi_awlen(awlen), .m_axi_awsize(awsize), .m_axi_awburst(awburst),
    .m_axi_wvalid(wvalid), .m_axi_wready(taken), .m_axi_wdata(wdata), .m_axi_wstrb(wstrb),
    .m_axi_wlast(wlast), .m_axi_bvalid(bvalid), .m_axi_bready(bready), .m_axi_bid(6'd0),
    .m_axi_bresp(2'd0), .m_axi_arvalid(arvalid), .m_axi_arready(~rvalid), .m_axi_arid(arid),
    .m_axi_araddr(araddr), .m_axi_arlen(arlen), .m_axi_arsize(arsize), .m_axi_arburst(arburst),
    .m_axi_rvalid(rvalid), .m_axi_rready(rready), .m_axi_rid(rid), .m_axi_rresp(2'd0),
    .m_axi_rdata(rvalid ? memory[row] : {8*BYTES{1'bx}}), .m_axi_rlast(left == 0)
  );

  integer lane, at;
  always @(posedge clk) if (!rst) begin
    bvalid <= taken;
    if (taken) for (lane = 0; lane < BYTES; lane = lane + 1)
      if (wstrb[lane]) memory[awaddr / BYTES][8*lane +: 8] <= wdata[8*lane +: 8];
    if (!rvalid) {rvalid, rid, left, row} <= {arvalid, arid, arlen, araddr / BYTES};
    else if (rready) {rvalid, left, row} <= {left != 0, left - 8'd1, row + 32'd1};
    if (s_awready) write <= 0;
    if (s_wready) write_data <= 0;
    if (s_arready) read <= 0;
  end

`define KNOWN(name, bits) \
  if (^(bits) === 1'bx) begin $display("X on %0s at %0t: %h", name, $time, bits); $finish; end
  always @(negedge clk) if (!rst) begin
    `KNOWN("irq", irq)
    `KNOWN("s_axil", {s_awready, s_wready, s_bvalid, s_bresp, s_arready, s_rvalid, s_rresp})
    `KNOWN("s_axil_rdata", {address, s_rdata})
    `KNOWN("m_axi_aw", {awvalid, awid, awlen, awsize, awburst, bready, awaddr})
    `KNOWN("m_axi_w", {wvalid, wlast, wstrb, wdata})
    `KNOWN("m_axi_ar", {arvalid, arid, arlen, arsize, arburst, rready, araddr})
    if ($time > 40000) begin $display("no end"); $finish; end
  end

  reg [63:0] accesses [0:1023];
  initial begin
    $readmemh("host.hex", accesses);
    $readmemh("before.hex", memory);
    @(posedge clk) rst <= 0;
    for (at = 0; accesses[at] !== 64'bx; at = at + 1) begin
      @(negedge clk) {kind, address, word} = accesses[at];
      {write, write_data, read} = {{2{kind == WRITE}}, kind == READ};
      @(negedge clk) while (!(kind == WAIT ? irq : s_bvalid | s_rvalid)) @(negedge clk);
    end
    $writememh("after.hex", memory);
    $finish;
  end
endmodule
