"""`rehearsal.py KIT RESULTS [TEST...]`: run every part of a built GPU kit, with no GPU.

It needs the test environment. The parts run on the emulator and lavapipe with tiny models, and
leave their report in RESULTS. Scripts stand in for NVIDIA's tools, and for programs that go wrong.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any

KIT, RESULTS = (Path(argument).resolve() for argument in sys.argv[1:3])

QUICKLY = ["--seconds=0.01", "--limit=3000"]

# Each runs the program that follows its options, and prints in the real tool's format.
NCU = """
if sys.argv[1] == "--version":
    sys.exit(print("Version of a stand-in"))
metrics = next(word for word in sys.argv if word.startswith("--metrics=")).split("=")[1]
program, _, *arguments = sys.argv[sys.argv.index(f"--metrics={metrics}") + 1 :]
plan = json.loads(subprocess.check_output([program, "plan", "--json", *arguments]))
print('==PROF== Connected to process 1')
print('"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"')
for launch in range(plan["kernels"]):
    for metric in metrics.split(","):
        print(f'"{launch}","kernel","{metric}","","2,500"')
"""
SANITIZER = """
if sys.argv[1] == "--version":
    sys.exit(print("Version of a stand-in"))
tool, *command = sys.argv[sys.argv.index("--tool") + 1 :]
print("========= COMPUTE-SANITIZER", flush=True)
if tool == "synccheck" and "--overlap-launches" in command:
    print("========= Barrier error detected. Divergent thread(s) in warp", flush=True)
sys.exit(subprocess.call(command))
"""

DEVICES = 'print("cuda   0  Emulated GPU")'
# The first test ruins the process: the second then fails too, and the third never reports.
FRAGILE_SUITE = """
if "--list" in sys.argv:
    names = [] if "--ignored" in sys.argv else ["culprit", "victim", "unheard"]
    sys.exit(print(*(f"cuda::{name}: test" for name in names), sep="\\n"))
if "--exact" in sys.argv:
    sys.exit(sys.argv[-1] == "cuda::culprit")
print("test cuda::culprit ... FAILED\\ntest cuda::victim  ... FAILED", flush=True)
os.kill(os.getpid(), 9)
"""
HANGING_SUITE = """
if "--list" in sys.argv:
    sys.exit(print("" if "--ignored" in sys.argv else "cuda::endless: test"))
print("last words", flush=True)
Path(os.environ["HAS_HUNG"]).touch()
time.sleep(1000)
"""
WRONG_DECODER = f"""
if sys.argv[1] == "devices":
    sys.exit({DEVICES})
print(json.dumps({{"tokens": [1, 2, 3], "tokens_per_second": 1.0}}))
"""
# The real program, but for a scale on what `run` writes.
WRONG_STREAMLOOM = """
import numpy as np
if sys.argv[1] == "check" and "--tune" in sys.argv:
    print("node     `planted` (Sqrt) is not finite")
    sys.exit(1)
status = subprocess.call([os.environ["REAL_STREAMLOOM"], *sys.argv[1:]])
for path in (word.split("=")[1] for word in sys.argv if word.startswith("--output=")):
    np.savez(path, output=np.load(path)["output"] * np.float32(1.05))
sys.exit(status)
"""
SUITES = ("conformance", "kernels", "sessions", "streams", "packs", "executors")


def write_program(path: Path, body: str) -> None:
    imports = "import json, os, subprocess, sys, time\nfrom pathlib import Path"
    path.write_text(f"#!{sys.executable}\n{imports}\n{body}")
    path.chmod(0o755)


class Rehearsal(unittest.TestCase):
    def setUp(self) -> None:
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.kit = KIT
        self.results = RESULTS
        self.variables = {"PATH": f"{self.scratch}{os.pathsep}{os.environ['PATH']}"}

    def start(self, part: str, *options: str) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-B", str(self.kit / "check.py"), str(self.results), part]
        return subprocess.Popen(
            [*command, *QUICKLY, *options],
            env=os.environ | self.variables,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def finish(self, kit: subprocess.Popen[bytes], part: str, status: int) -> Any:
        """The part's findings, once it has ended with this exit status."""
        self.assertEqual(kit.wait(), status, (self.results / "report.md").read_text())
        return json.loads((self.results / "results.json").read_text())[part]

    def run_part(self, part: str, options: str = "", status: int = 0) -> Any:
        return self.finish(self.start(part, *options.split()), part, status)

    def replace_programs(self, programs: dict[str, str]) -> None:
        """Go on with a copy of the kit that has these scripts for programs."""
        self.results = self.scratch / "results"
        self.kit = self.scratch / "kit"
        shutil.copytree(KIT, self.kit, ignore=shutil.ignore_patterns("*.xz"))
        with tarfile.open(self.kit / "programs.tar.xz", "w:xz") as archive:
            for name, body in programs.items():
                write_program(self.scratch / name, body)
                archive.add(self.scratch / name, name)

    def test_tests(self) -> None:
        found = self.run_part("tests", "--backends cuda vulkan wgpu --sample 3")
        self.assertEqual(len(found["checks"]), 3 * len(SUITES))

    def test_timings(self) -> None:
        found = self.run_part("timings", "--backends cuda --models encoder")
        for case in ("encoder, half, batch 1", "encoder, half, batch 2"):
            self.assertIn("gain from overlap", rows(found, "Streamloom")[f"{case} on cuda"])
            self.assertIn("compile-default", rows(found, "PyTorch")[case])
            self.assertGreater(rows(found, "Against PyTorch")[case]["times faster"], 0)
        self.assertIn("not GPU speeds", found["facts"]["cuda"])

    def test_decoding(self) -> None:
        found = self.run_part("decoding", "--backends cuda")
        speeds = rows(found, "Decoding")["tiny"]
        for column in ("auto", "overlapped", "PyTorch's compile-default", "times faster"):
            self.assertGreater(speeds[column], 0)
        self.assertNotIn("target for speed", speeds)

    def test_wrong_tokens_fail_and_are_not_timed(self) -> None:
        self.replace_programs({"streamloom": WRONG_DECODER})
        found = self.run_part("decoding", status=1)
        self.assertFalse(rows(found, "Decoding")["tiny"])
        self.assertTrue(all("below the best" in check["note"] for check in found["checks"]))

    def test_packed(self) -> None:
        found = self.run_part("packed", "--backends cuda")
        products = rows(found, "4-bit matrix-vector products")
        self.assertEqual(len(products), 6)
        self.assertEqual(products["256 x 256, half, auto"]["MB"], 0.036864)
        self.assertGreater(products["256 x 256, f32, auto"]["of the card's bandwidth"], 0)

    def test_tuning(self) -> None:
        found = self.run_part("tuning", "--backends cuda --models encoder")
        self.assertGreater(rows(found, "Tuning")["encoder, half, batch 1"]["gain"], 0)

    def test_profile(self) -> None:
        write_program(self.scratch / "ncu", NCU)
        found = self.run_part("profile", "--backends cuda --models cell")
        for kernel in rows(found, "Kernels of cell, half, batch 1").values():
            self.assertGreater(kernel["floor"], 0)
            self.assertGreater(kernel["model"], 0)
            self.assertEqual(kernel["ncu's time"], 2.5)
        self.assertEqual(len(rows(found, "Whole runs")), 2)

    def test_sanitizer_whose_finding_fails_its_step_alone(self) -> None:
        write_program(self.scratch / "compute-sanitizer", SANITIZER)
        found = self.run_part("sanitizer", "--backends cuda --models cell --sample 2", status=1)
        troubles = [check["name"] for check in found["checks"] if check["verdict"] != "passed"]
        self.assertEqual(troubles, ["cell, half, batch 1 on cuda, overlapped, under synccheck"])

    def test_float32(self) -> None:
        found = self.run_part("float32", "--backends cuda vulkan --models cell")
        self.assertEqual(len(rows(found, "Against PyTorch")), 3)
        self.assertIn("cell, f32, batch 1 on vulkan", rows(found, "Streamloom"))

    def test_wrong_outputs_fail_and_are_not_timed(self) -> None:
        with tarfile.open(KIT / "programs.tar.xz", "r|xz") as archive:
            first = next(iter(archive))
            archive.extract(first, self.scratch / "real", filter="data")
        self.variables["REAL_STREAMLOOM"] = str(self.scratch / "real/streamloom")
        self.replace_programs({"streamloom": WRONG_STREAMLOOM})
        found = self.run_part("tuning", "--backends cpu --models encoder", status=1)
        self.assertNotIn("Tuning", found["tables"])
        self.assertTrue(all(" is over " in check["note"] for check in found["checks"]))
        for check in found["checks"]:
            is_tuned = "tuned" in check["name"]
            self.assertIn("`planted` (Sqrt)" if is_tuned else "finds no wrong node", check["note"])

    def test_a_failure_is_run_again_alone(self) -> None:
        self.replace_programs({"streamloom": DEVICES} | dict.fromkeys(SUITES, FRAGILE_SUITE))
        found = self.run_part("tests", status=1)
        again = rows(found, "Tests that were run again, each in its own process")
        for test, together, alone in [
            ("culprit", "failed", "FAILED"),
            ("victim", "failed", "passed"),
            ("unheard", "no result", "passed"),
        ]:
            expected = {"with the others": together, "alone": alone}
            self.assertEqual(again[f"kernels: cuda::{test}"], expected)

    def test_a_hang_ends_at_the_limit_or_at_a_signal_and_leaves_its_output(self) -> None:
        self.replace_programs({"streamloom": DEVICES} | dict.fromkeys(SUITES, HANGING_SUITE))
        has_hung = self.scratch / "has-hung"
        self.variables["HAS_HUNG"] = str(has_hung)
        kit = self.start("tests")
        while kit.poll() is None and not has_hung.exists():
            time.sleep(0.05)
        kit.send_signal(signal.SIGTERM)
        self.finish(kit, "tests", status=3)
        self.assertIn("last words", (self.results / "log.txt").read_text())
        self.run_part("tests", "--limit=3", status=3)


def rows(findings: Any, title: str) -> Any:
    return findings["tables"][title]["rows"]


if __name__ == "__main__":
    for name in ("report.md", "results.json", "log.txt"):
        (RESULTS / name).unlink(missing_ok=True)
    unittest.main(argv=[sys.argv[0], *sys.argv[3:]], verbosity=2)
