"""Adding a user's own algorithms, models and optimisers."""

import importlib
import importlib.util
import sys
from pathlib import Path

from fedjax_cvd.algos import ALGORITHMS, OPTIMIZERS
from fedjax_cvd.errors import UserError
from fedjax_cvd.models import MODELS

register_algorithm = ALGORITHMS.register
register_model = MODELS.register
register_optimizer = OPTIMIZERS.register


def load(plugin: str) -> None:
    """Runs a Python file or imports a module. An error in the user's own code keeps its traceback."""
    path = Path(plugin).expanduser()
    if path.suffix == ".py" or len(path.parts) > 1:
        spec = importlib.util.spec_from_file_location(f"fedjax_cvd_plugin_{path.stem}", path)
        if not path.is_file() or spec is None or spec.loader is None:
            raise UserError(f"--plugin={plugin} is not a Python file. Give its path, or a module's name.")
        sys.path.append(str(path.resolve().parent))  # For the modules beside it.
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return
    sys.path.append(str(Path.cwd()))
    try:
        importlib.import_module(plugin)
    except ModuleNotFoundError as error:
        if not f"{plugin}.".startswith(f"{error.name}."):
            raise
        raise UserError(
            f"--plugin={plugin} names no module. Give a module's name, or a file's path."
        ) from None
