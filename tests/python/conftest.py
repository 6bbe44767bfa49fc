import functools
import shutil
import tarfile

import pytest
from program import SHARED
from runs import BRIEF, Run


def pytest_configure(config):
    config.addinivalue_line("markers", "scheduler: threads or signals; run by tools/sanitize")


@pytest.fixture(scope="session", autouse=True)
def empty_working_folder(tmp_path_factory):
    """A shipped config's run.dir is relative, and must not lead to a run of the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        yield


@pytest.fixture(scope="session")
def alfworld_data(tmp_path_factory):
    """A folder that holds json_2.1.1/."""
    archive = SHARED / "data/alfworld/games.tar.xz"
    if not archive.exists():
        pytest.skip(f"no ALFWorld games at {archive}: set TWINROLL_SHARED")
    folder = tmp_path_factory.mktemp("alfworld")
    with tarfile.open(archive) as games:
        games.extraction_filter = getattr(tarfile, "data_filter", None)
        games.extractall(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Gives the folder of a family's tiny model, which all tests share and none may change."""
    from tiny_models import write_model  # slow to import, and not every test needs it

    return functools.cache(lambda family: write_model(tmp_path_factory.mktemp(family), family))


@pytest.fixture
def model_copy(tiny_model, tmp_path):
    """Gives a copy of a family's tiny model, for one test to change."""
    return lambda family: shutil.copytree(tiny_model(family), tmp_path / family)


@pytest.fixture(scope="session")
def new_run(tiny_model, tmp_path_factory):
    """Gives a run of tiny models, not yet trained, in a folder of its own."""
    models = {"model": tiny_model("qwen3"), "skills.embedder": tiny_model("bert")}

    def make(settings=None, **options):
        folder = tmp_path_factory.mktemp("run") / "my run é"
        return Run(folder, {**models, **(settings or {})}, **options)

    return make


@pytest.fixture(scope="session")
def brief_run(new_run, tmp_path_factory):
    """The same with the least of models and steps, for tests that need very many of them."""
    from tiny_models import write_model

    def write(family, **sizes):
        sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 32}
        return write_model(tmp_path_factory.mktemp(family), family, **sizes)

    models = {
        "model": write("qwen3", hidden_size=32, num_key_value_heads=1),
        "skills.embedder": write("bert", hidden_size=32),
    }
    return lambda settings=None: new_run({**BRIEF, **models, **(settings or {})})
