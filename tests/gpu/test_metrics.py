"""Metrics that a GPU measures with its own clock."""

import base64
import io
import re

from PIL import Image


def test_the_encoders_time_is_measured_on_the_gpu(serve, checkpoint, record_property):
    file = io.BytesIO()
    Image.new("RGB", (256, 256), "red").save(file, "PNG")
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    flags = ["--device", "cuda", "--max-model-len", 2048, "--kv-cache-memory-bytes", "512M"]
    with serve(checkpoint("qwen3_vl"), *flags) as server:
        reply = server.post("/v1/chat/completions", {"messages": messages, "max_tokens": 4})
        reply.raise_for_status()
        text = server.http.get("/metrics").text
    values = dict(re.findall(r"foveal:media_encode_time_seconds_(sum|count)\S* (\S+)", text))
    assert values["count"] == "1"
    assert 0 < float(values["sum"]) < reply.elapsed.total_seconds()
    record_property("measured", f"{1000 * float(values['sum']):.2f} ms")
