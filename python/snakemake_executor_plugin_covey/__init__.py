"""Runs Snakemake's jobs on Covey, with `snakemake --executor covey`. No file system need be shared.

The jobs that are ready together become the steps of one GridJob. Each gets the workflow's sources and its own
inputs, runs Snakemake for its one rule, and sends its outputs and logs back.
"""

import os
import shlex
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.real import RealExecutor
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecMode, ExecutorSettingsBase

from covey._jobs import JobQueue, Result, default_python_env

MAX_STEPS = 500


def setting(text: str) -> Any:
    return field(default=None, metadata={"help": text})


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    # Snakemake reads these annotations, and knows only this spelling.
    image: Optional[str] = setting("An image that has Snakemake, in place of this Python environment")  # noqa: UP045
    inputs: Optional[str] = setting("Further files and folders that every job reads, with commas")  # noqa: UP045
    host_folders: Optional[str] = setting("Folders of the peers that jobs read, with commas")  # noqa: UP045
    flags: Optional[str] = setting("Further flags of `covey run`, such as '--namespace lab'")  # noqa: UP045


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=True,
    job_deploy_sources=False,
    can_transfer_local_files=True,
    auto_deploy_default_storage_provider=False,
    pass_envvar_declarations_to_cmd=False,
)


def inside(path: str) -> Optional[str]:  # noqa: UP045
    """The path from the working folder, unless it is a whole one or leads outside."""
    plain = os.path.normpath(path)
    return None if os.path.isabs(plain) or plain.split(os.sep)[0] == ".." else plain


def link_all(paths: list[str], folder: Path) -> None:
    folder.mkdir(parents=True)
    linked: set[Path] = set()
    # A folder sorts before what is in it, which must then not be made through the folder's link.
    for path in sorted(set(map(Path, paths))):
        if path.exists() and linked.isdisjoint(path.parents):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).symlink_to(path.resolve())
            linked.add(path)


@dataclass
class Work:
    info: Any
    command: str
    inputs: list[str]
    products: list[str]
    step: dict[str, Any]


class WorkflowJob:
    def __init__(self, executor: "Executor") -> None:
        self._executor = executor
        self._open: dict[str, Work] = {}

    def write(self, work: list[Work], folder: Path) -> dict[str, Any]:
        self._open = {f"job-{number}": it for number, it in enumerate(work)}
        link_all(self._executor.sources, folder / "files/sources")
        steps = []
        for name, it in self._open.items():
            link_all(it.inputs, folder / "files" / name / "work")
            moves = (
                f"[ ! -e {path} ] || {{ mkdir -p ../out/{parent} && mv {path} ../out/{path}; }} || exit"
                for path, parent in (
                    (shlex.quote(f"./{p}"), shlex.quote(os.path.dirname(p))) for p in it.products
                )
            )
            # In a file, so that no brace in it is taken for a placeholder.
            script = [
                f"cd files/{name}/work && mkdir -p ../out || exit",
                "cp -R -n ../../sources/. . 2>/dev/null",
            ]
            lines = [*script, f"( {it.command} )", "code=$?", *moves, "exit $code", ""]
            (folder / "files" / name / "run.sh").write_text("\n".join(lines), encoding="utf-8")
            own = {"command": ["sh", f"files/{name}/run.sh"], "inputs": ["files/sources", f"files/{name}"]}
            steps.append({**it.step, **own, "name": name, "outputs": [f"files/{name}/out"]})
        return {"files": [{"name": "files", "path": "files"}], "steps": steps}

    def handle(self, result: Result) -> None:
        work, made = self._open[result.step], result.folder / "files/files" / result.step / "out"
        for path in map(Path, work.products):
            if (made / path).exists():
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(made / path, path)
        del self._open[result.step]
        print(result.text("stdout"), end="")
        if failure := result.failure():
            print(result.text("stderr"), end="", file=sys.stderr)
            self._executor.report_job_error(work.info, msg=f"On Covey, {failure}. ")
        else:
            self._executor.report_job_success(work.info)

    def end(self, error: BaseException) -> None:
        for work in self._open.values():
            self._executor.report_job_error(work.info, msg=f"Covey: {error} ")


class Executor(RealExecutor):
    def __post_init__(self) -> None:
        settings = self.workflow.executor_settings
        self.snakefile = os.path.relpath(self.workflow.main_snakefile)
        sources = [*self.dag.get_sources(), *filter(None, (settings.inputs or "").split(","))]
        self.sources = [path for path in map(inside, sources) if path]
        if not inside(self.snakefile):
            raise WorkflowError(
                "Covey sends only what is inside the working folder, so put the Snakefile there"
            )
        self._host_folders = list(filter(None, (settings.host_folders or "").split(",")))
        environment = default_python_env()
        if settings.image:
            is_archive = os.path.isfile(settings.image)
            self._environment = {"image": os.path.abspath(settings.image) if is_archive else settings.image}
        elif environment:
            self._environment = {"pythonEnv": environment}
        else:
            raise WorkflowError("run Snakemake from a virtualenv or a conda prefix, or give --covey-image")
        flags = shlex.split(settings.flags or "")
        self._queue = JobQueue(lambda: WorkflowJob(self), "snakemake", MAX_STEPS, True, flags)

    @property
    def cores(self) -> str:
        return "all"

    def get_python_executable(self) -> str:
        return "python3"

    def get_exec_mode(self) -> Any:
        return ExecMode.REMOTE

    def get_job_args(self, job: Any, **kwargs: Any) -> str:
        return str(super().get_job_args(job, cores=job.threads))

    def run_job(self, job: Any) -> None:
        members = job.jobs if job.is_group() else [job]
        benchmarks = [it.benchmark for it in members if it.benchmark]
        inputs, products = (
            [str(it) for it in files if not it.is_storage]
            for files in (job.input, [*job.output, *job.log, *benchmarks])
        )
        lent = [it for it in inputs if any(Path(it).is_relative_to(folder) for folder in self._host_folders)]
        for path in (it for it in inputs + products if not inside(it) and it not in lent):
            raise WorkflowError(
                f"{path} is outside the working folder: give it a relative path inside, "
                "or name a folder of inputs that all peers have in --covey-host-folders"
            )
        exports = "".join(f"export {name}={shlex.quote(value)}; " for name, value in self.envvars().items())
        inputs, products = ([path for path in map(inside, paths) if path] for paths in (inputs, products))
        info = SubmittedJobInfo(job)
        self.report_job_submission(info)
        self._queue.put(Work(info, exports + self.format_job_exec(job), inputs, products, self._step(job)))

    def _step(self, job: Any) -> dict[str, Any]:
        resources = job.resources
        needs: dict[str, Any] = {"cores": job.threads}
        if isinstance(resources.get("mem_mb"), int):
            needs["memory"] = f"{resources['mem_mb']}M"
        if resources.get("gpu"):
            needs["gpus"] = int(resources["gpu"])
        if resources.get("gpu_model"):
            needs["gpuModel"] = resources["gpu_model"]
        step = {**self._environment, "needs": needs, "hostFolders": self._host_folders, "race": False}
        if isinstance(resources.get("runtime"), int):
            step["timeoutSeconds"] = 60 * resources["runtime"]
        return step

    def shutdown(self) -> None:
        self._queue.join()

    def cancel(self) -> None:
        self._queue.cancel()
        self._queue.join()
