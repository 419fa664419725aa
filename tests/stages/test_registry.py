import shutil
from pathlib import Path

from processes import TESTS, run_python

import tf_forest_var as tfv


def test_deleting_a_stages_file_and_its_line_removes_it(tmp_path):
    package = shutil.copytree(Path(tfv.__file__).parent, tmp_path / "tf_forest_var")
    (package / "stages/jackknife.py").unlink()
    registry = package / "stages/__init__.py"
    registry.write_text(registry.read_text().replace('    "jackknife",\n', ""))
    code = f"""
import sys; sys.path[:0] = [{str(tmp_path)!r}, {str(TESTS)!r}]
import pickle, pytest, samples
x, y = samples.numbers()
layer = samples.adapted(samples.numbers_model(), x, y, two_tree=True).calibrate(x, y)
with pytest.raises(TypeError, match="jackknife"):
    layer.adapt(x, y, jackknife=True)
print(len(pickle.loads(pickle.dumps(layer))(x)))
"""
    assert run_python(code).split()[-1] == "10"
