"""How `make check-install` compares a wheel's symbol versions with those that a system ships."""

import subprocess
import zipfile

import pytest

from support.paths import ROOT

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "packaging")
    from check_symbols import missing_versions, needed_versions


def test_only_versions_from_outside_the_wheel_are_needed(tmp_path):
    def link(name, source, *options):
        command = ["c++", "-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{name}", "-o", name]
        command += ["-xc", "-", "-xnone", *options]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)

    (tmp_path / "host.map").write_text("HOST_1.2 { old; }; HOST_1.10 { new; }; HOST_2 { newer; };")
    (tmp_path / "own.map").write_text("OWN_3 { own; };")
    link("libhost.so", "int old, new, newer;", "-Wl,--version-script=host.map")
    own = "extern int old; int *own = &old;"
    link("libown.so.1", own, "libhost.so", "-Wl,--version-script=own.map")
    link("top.so", "extern int new, *own; void *a = &new, *b = &own;", "libhost.so", "libown.so.1")
    with zipfile.ZipFile(tmp_path / "a.whl", "w") as wheel:
        wheel.write(tmp_path / "top.so", "a/top.so")
        wheel.write(tmp_path / "libown.so.1", "a.libs/libown.so.1")
    assert needed_versions(tmp_path / "a.whl") == {"HOST_1.2", "HOST_1.10"}


def test_newer_and_unknown_versions_are_missing():
    shipped = {"GLIBC_2.4", "GLIBC_2.2.5", "GLIBC_2.35", "GLIBCXX_3.4"}
    missing = ["GLIBCXX_3.4.30", "GLIBC_2.36", "GLIBC_ABI_DT_RELR", "GOMP_1.0"]
    assert missing_versions({*shipped, *missing}, "GLIBC_2.35 GLIBCXX_3.4.9") == missing
