"""The manual's samples run, and its links lead somewhere."""

import re
import shlex
import subprocess

import pytest

from support import manual
from support.command import command
from support.manual import PAGES, ROOT, samples
from support.processes import check_script


def pages_with(language):
    return [page for page in PAGES if samples(page, language)]


def command_lines(page, runnable=True):
    lines = "".join(samples(page, "sh", runnable)).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("treadle ")]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    manual.write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return tmp_path


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_samples_run(page, folder):
    check_script(
        "import warnings; warnings.filterwarnings('ignore', '.*although there is a GPU')",
        f"from support import manual; manual.run_python_samples({page!r})",
    )


@pytest.mark.parametrize("page", pages_with("cpp"))
def test_cpp_samples_compile(page):
    program = "extern void *pointer, *stream;\n" + manual.as_program(samples(page, "cpp"))
    compiler = ["c++", "-std=c++23", "-fsyntax-only", "-I", ROOT / "include", "-xc++", "-"]
    subprocess.run(compiler, input=program.encode(), check=True)


@pytest.mark.parametrize("page", ["README.md", "docs/command.md"])
def test_command_samples_run(page, folder, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    for name, *arguments in command_lines(page):
        if name == "bench":
            seconds = arguments.index("--seconds") if "--seconds" in arguments else len(arguments)
            arguments[seconds : seconds + 2] = ["--seconds", "0.01"]
        if name != "serve":
            assert command(name, *arguments, *([] if name == "doctor" else ["--device", "cpu"])).stdout


def test_every_flag_in_the_manual_exists():
    lines = [line for page in PAGES for line in command_lines(page, runnable=False)]
    helps = {name: command(name, "--help").stdout for name in {line[0] for line in lines}}
    flags = [(name, word.split("=")[0]) for name, *words in lines for word in words if word.startswith("--")]
    flags += [(None, flag) for flag in re.findall(r"`(--[\w-]+)", (ROOT / "docs/command.md").read_text())]
    known = {name: re.findall(r"--[\w-]+", text) for name, text in (helps | {None: "".join(helps.values())}).items()}
    assert flags and [(name, flag) for name, flag in flags if flag not in known[name]] == []


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`.*?`", "", (ROOT / page).read_text(), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", text):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists() and (not anchor or anchor in anchors_of(path)), f"{target}#{anchor}"


def test_the_line_of_system_packages_is_the_makefiles():
    line = samples("docs/install.md", "sh")[0].replace("\\\n", "").splitlines()[0]
    packages = subprocess.check_output(["make", "--silent", "--no-print-directory", "packages"], cwd=ROOT, text=True)
    assert line.split()[3:] == packages.split()
