"""The article's measurements, and its what-ifs, as runs of the RTL.

Each experiment is a module with `measure(lab) -> Results` and `draw(results, figure)`. None is
imported until it is needed, because they need matplotlib and some need onnx.
"""

__all__ = ["EXPERIMENTS"]

EXPERIMENTS = {
    "accumulator": "The accumulator saturates at ±32,768",
    "tanh": "tanh from a table of 33 entries",
    "impulse": "One non-zero entry shows the table's interpolation",
    "roofline": "Layers on the roofline",
    "bandwidth": "DMA bandwidth, from the slope of time against payload",
    "littles-law": "DMA bandwidth against the memory's latency",
    "serial-dma": "Kernel and tile traffic together",
    "lanes": "KernelDMA's streams advance side by side",
    "l2-cliff": "The cliff where activations outgrow L2",
    "latencies": "Predicted and measured time and energy",
    "decode": "Single-token decode of a 1B-parameter transformer",
    "kv-cache": "Attention over a growing KV cache, as looped tasks",
    "decode-bandwidth": "The bandwidth that 10 and 25 tokens per second take",
    "what-if": "What each change to the chip would buy",
}
