"""What a model and its cache cost in memory."""

import re
from pathlib import Path

from forward import convert
from serving import serve


def test_a_model_is_held_once_and_its_cache_only_where_it_is_used(smol, tmp_path):
    model = convert(smol, tmp_path / "model.gguf", "F16")
    with serve("-m", model, "-c", 32768, "-np", 4, "-t", 2) as server:  # 755 MB of cache, if it were all taken.
        server.json("/completion", {"prompt": "Hello", "n_predict": 8})
        peak_kib = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]
    assert int(peak_kib) * 1024 <= 1.15 * model.stat().st_size
