"""One test with its server: the proxy that watches it, the verdict, and what it leaves behind."""

import contextlib
import re
import shutil
import warnings
from pathlib import Path
from typing import Any

import pytest

from triton_chaos.errors import ServerFailure
from triton_chaos.findings import Finding
from triton_chaos.inject.catalogue import load_fault_file
from triton_chaos.lab.server import TritonServer
from triton_chaos.plugin import marks
from triton_chaos.plugin.options import ChaosWarning, output_folder, setting
from triton_chaos.plugin.report import failure_report
from triton_chaos.plugin.servers import RunningServer
from triton_chaos.proxy import ChaosProxy
from triton_chaos.runs import new_run_folder
from triton_chaos.text import printable
from triton_chaos.watch.logfile import read_tail

_FAILING = ("crash", "upstream_lost", "stuck_model", "stuck_endpoint", "stuck_stream")
_KEPT_LOG_BYTES = 16 << 20
_loaded_fault_files: set[Path] = set()


class WatchedTest:
    """A test that does not ask for the proxy gets one all the same, for its watchdog."""

    def __init__(self, item: pytest.Item, server: TritonServer | RunningServer) -> None:
        self._item, self.server = item, server
        self._watch, self._expected = marks.watch(item), marks.expectation(item)
        self._folder: Path | None = None
        self._earlier: list[Finding] = []
        self._judged: int | None = None
        self._checked = False
        self.failed = False
        self.verdict: BaseException | None = None
        """What `judge` raised."""
        self._proxy = self._new_proxy(record=False)
        self._proxy.start()

    @property
    def findings(self) -> list[Finding]:
        return self._earlier + self._proxy.findings

    @property
    def spoiled(self) -> bool:
        """Whether the next test needs a new server. Traffic that bypassed the proxy may have left a model stuck."""
        unseen = self._folder is None and (self.failed or self._expected is not None)
        return bool(self.findings) or unseen

    def open_proxy(self) -> ChaosProxy:
        for path in marks.fault_files(self._item):
            if path not in _loaded_fault_files:
                load_fault_file(path)
                _loaded_fault_files.add(path)
        proxy = self._new_proxy(**marks.proxy_keywords(self._item))
        label = re.sub(r"[^A-Za-z0-9_.]+", "-", self._item.name).strip("-")[:80]
        folder = proxy.record = new_run_folder(label, output_folder(self._item.config))
        proxy.start()
        self._proxy.stop()
        self._earlier, self._proxy, self._folder = self.findings, proxy, folder
        return proxy

    def check(self) -> None:
        """Probes the server, once."""
        if not self._checked:
            self._checked = True
            with contextlib.suppress(ServerFailure):
                self._proxy.assert_healthy()

    def judge(self) -> None:
        """Raises if a test whose body has passed must fail all the same."""
        self.check()
        try:
            self._judge_findings()
            self._judge_expectation()
            self._judge_faults()
        except (ServerFailure, ChaosWarning, pytest.fail.Exception) as error:
            self.verdict = error
            raise

    def report(self) -> str:
        return failure_report(self._proxy, self.findings, self._log_path, self._folder)

    def close(self) -> None:
        self._proxy.stop()
        late = self._unexpected(self.findings[self._judged :]) if self._judged is not None else []
        if late := [each for each in late if _fails(each) and not self.failed]:
            self.failed = True
            self._item.add_report_section("teardown", "triton-chaos", self.report())
        if self._folder is not None and self._log_path is not None and self._keeps:
            (self._folder / "server.log").write_text(
                read_tail(self._log_path, _KEPT_LOG_BYTES), encoding="utf-8"
            )
        if late:
            pytest.fail(f"after the test's body, {ServerFailure(late)}", pytrace=False)

    def clean_up(self) -> None:
        if self._folder is not None and not self._keeps:
            shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def _keeps(self) -> bool:
        return self.failed or bool(setting(self._item.config, "chaos_keep"))

    @property
    def _log_path(self) -> Path | None:
        if isinstance(self.server, TritonServer):
            return self.server.log_path
        return Path(self._watch.server_log) if self._watch.server_log else None

    def _new_proxy(self, **keywords: Any) -> ChaosProxy:
        server = self.server
        if isinstance(server, TritonServer):
            return ChaosProxy(server, watch=self._watch, **keywords)
        return ChaosProxy(
            server.grpc_address, http_upstream=server.http_address, watch=self._watch, **keywords
        )

    def _unexpected(self, findings: list[Finding]) -> list[Finding]:
        return [each for each in findings if not self._expected or each.kind not in self._expected.kinds]

    def _judge_findings(self) -> None:
        findings = self.findings
        self._judged = len(findings)
        unexpected = self._unexpected(findings)
        if any(map(_fails, unexpected)) or (unexpected and setting(self._item.config, "chaos_strict")):
            raise ServerFailure(unexpected)
        for finding in unexpected:
            self._flag(f"{finding.kind}: {finding.message}")

    def _judge_expectation(self) -> None:
        expected = self._expected
        if expected and expected.strict and not any(each.kind in expected.kinds for each in self.findings):
            pytest.fail(
                "the test is marked triton_fails, but the server did not fail like that", pytrace=False
            )

    def _judge_faults(self) -> None:
        if self._folder is None and marks.proxy_keywords(self._item)["faults"]:
            self._flag("the faults of the chaos marker never fired: the test does not use chaos_proxy")
        for fault in self._proxy.summary()["faults"]:
            if not fault["fired"] or fault["state"] == "failed":
                self._flag(f"the fault {fault['spec']} " + "; ".join(fault["notes"]))

    def _flag(self, message: str) -> None:
        if setting(self._item.config, "chaos_strict"):
            pytest.fail(printable(message), pytrace=False)
        line = (self._item.location[1] or 0) + 1
        warnings.warn_explicit(printable(message), ChaosWarning, str(self._item.path), line)


def _fails(finding: Finding) -> bool:
    return finding.kind in _FAILING or bool(finding.evidence.get("backend_died"))
