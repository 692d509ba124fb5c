import subprocess
import sys


def test_library_loads_nothing_of_the_worker_or_the_server():
    code = "import sys; from kernelfarm import Library; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True, timeout=120).split())
    assert "kernelfarm_runtime" in loaded
    assert not loaded & {"kernelfarm_worker", "kernelfarm_server", "sqlalchemy", "fastapi", "celery", "cuda"}
