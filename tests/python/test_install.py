"""`cmake --install`, and a build in a fresh clone. test_package.py has the archive."""

import os
import subprocess

import pytest
from program import BUILD, ROOT, full_only, run, unsanitized
from routes import AWKWARD, Route

pytestmark = unsanitized


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    first = tmp_path_factory.mktemp("prefix") / "first place"
    subprocess.run(["cmake", "--install", BUILD, "--prefix", first], check=True)
    return first.rename(first.with_name(AWKWARD))


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    clone = tmp_path_factory.mktemp("clone") / "mes outils é"  # nvcc takes no apostrophe
    subprocess.run(["git", "clone", "--quiet", ROOT.as_uri(), clone], check=True)
    variables = {**os.environ, "TWINROLL_BUILD": "", "CCACHE_BASEDIR": str(clone)}
    subprocess.run([clone / "tools/build", "twinroll"], env=variables, cwd="/", check=True)
    return clone


def names(folder):
    return {path.name for path in folder.iterdir()}


class TestInstalled(Route):
    @pytest.fixture
    def place(self, prefix):
        return prefix / "bin/twinroll", prefix / "share/twinroll"


@full_only
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
class TestCloned(Route):
    @pytest.fixture
    def place(self, clone):
        return clone / "build/twinroll", clone


def test_an_installation_keeps_to_its_own_places(prefix):
    assert names(prefix) <= {"bin", "lib", "share"}
    assert names(prefix / "bin") == {"twinroll"}
    assert set(prefix.rglob("*.so*")) <= {prefix / "lib/twinroll/mpi.so"}
    assert names(prefix / "share") == {"twinroll", "doc", "bash-completion", "zsh", "fish"}
    assert not [path for path in prefix.rglob("*") if path.is_symlink() or path.suffix == ".pyc"]


@pytest.mark.parametrize(
    ("source", "installed"),
    [
        ("tools/completion/twinroll.bash", "bash-completion/completions/twinroll"),
        ("tools/completion/_twinroll", "zsh/site-functions/_twinroll"),
        ("tools/completion/twinroll.fish", "fish/vendor_completions.d/twinroll.fish"),
        ("docs/install.md", "doc/twinroll/docs/install.md"),
        ("examples/agent.py", "twinroll/examples/agent.py"),
        ("tools/slurm/job.sh", "twinroll/tools/slurm/job.sh"),
    ],
)
def test_an_installation_has(prefix, source, installed):
    assert (prefix / "share" / installed).read_bytes() == (ROOT / source).read_bytes()


@pytest.mark.skipif(not (BUILD / "share/twinroll/mpi.so").exists(), reason="built without MPI")
def test_an_installation_loads_its_mpi_plug_in(prefix):
    assert "\nok       mpi " in run("doctor", program=prefix / "bin/twinroll").stdout


def test_a_file_of_the_user_s_comes_before_the_shipped_example(tmp_path):
    own = tmp_path / "envs/examples/guess.py"
    own.parent.mkdir(parents=True)
    own.write_text((ROOT / "envs/examples/guess.py").read_text().replace("a guess", "my guess"))
    play = ["play", ROOT / "envs/examples/guess.json", "--task=0"]
    assert "Make my guess" in run(*play, cwd=tmp_path).stdout
