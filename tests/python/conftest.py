import tarfile

import pytest
from program import SHARED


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
