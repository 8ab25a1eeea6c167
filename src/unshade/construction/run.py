"""A whole construction run: scan the inputs, construct the pending cases, and index the dataset."""

import logging
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from unshade.construction.generated_sources import SourceGenerator, find_media
from unshade.construction.index import write_index
from unshade.construction.interfaces import DeferredError, Editor, ExcludedError, Judge, StoppedError
from unshade.construction.local_agents import LocalEditor, LocalJudge
from unshade.construction.output_directory import SOURCE_CACHE_NAME, OutputDirectory
from unshade.construction.prompt_loader import Prompts
from unshade.construction.records import CaseRecord
from unshade.construction.remote.endpoint import get_host
from unshade.construction.remote.ledger import CostLedger
from unshade.construction.remote.pricing import Prices
from unshade.construction.scan import SourceScan, assign_splits, find_pending_cases, mark_removed_cases, scan_sources
from unshade.construction.segmenters import open_segmenter
from unshade.construction.settings import Settings
from unshade.construction.sources import NO_SHADOW_REASON, CaseSpec, check_mask, find_sources, load_case
from unshade.construction.summary import Summary
from unshade.construction.workflow import Workflow
from unshade.core.parallel import count_available_cpus
from unshade.errors import ConfigError, DatasetError, require_extra

logger = logging.getLogger(__name__)

DEFAULT_PAID_WORKER_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options that do not affect a triplet, and so may differ between runs into the same directory.

    Attributes:
        limit: Construct only this many cases from the start of the inputs.
        max_cost: The cap, in US dollars, on all runs into the directory together.
        base_url: The URL of another service with OpenAI's API.
        prices: The service's token prices.
        keep_failed: Whether `pairs.csv` lists cases in which the judge failed every candidate.
        worker_count: The number of concurrent cases. By default, the CPU count, or `DEFAULT_PAID_WORKER_COUNT`.
        frame_interval: The seconds between the frames that are taken from a video, or 0 for every frame.
        dry_run: Whether the run is only for an estimate, and so must not create the output directory.
        overwrite: Whether to regenerate targets that were constructed with other settings.
    """

    limit: int | None = None
    max_cost: float | None = None
    base_url: str | None = None
    prices: Prices = field(default_factory=Prices)
    keep_failed: bool = False
    worker_count: int | None = None
    frame_interval: float = 1.0
    dry_run: bool = False
    overwrite: bool = False


class ConstructionRun:
    """A run into an output directory. Only generated frames and masks are written before `construct_dataset`.

    Args:
        image_directory: The images with shadows. Without masks, it may have videos too, or be a single file.
        mask_directory: Their masks, or None to make them with `settings.local_model`.
        output_path: The dataset's directory. An existing dataset is continued.
        settings: The settings that determine the triplets.
        options: The other options.

    Attributes:
        pending_cases: The cases that this run will construct. `scan_inputs` sets them.
        upload_host: The host that will receive their images, or None if the run uploads nothing.

    Raises:
        ConfigError: If an option is invalid, or `output_path` is inside an input directory.
        OutputError: If `output_path` has other contents.
        DatasetError: If there are no inputs.
    """

    def __init__(
        self,
        image_directory: Path,
        mask_directory: Path | None,
        output_path: Path,
        settings: Settings,
        options: RunOptions,
    ) -> None:
        if options.max_cost is not None and math.isnan(options.max_cost):
            raise ConfigError("`max_cost` must be a number")
        if not 0 <= options.frame_interval < math.inf:
            raise ConfigError(f"`frame_interval` must be 0 or more seconds, got {options.frame_interval}")
        self._host = get_host(options.base_url) if settings.is_paid else None
        input_paths = filter(None, (image_directory, mask_directory))
        if any(output_path.resolve().is_relative_to(path.resolve()) for path in input_paths):
            raise ConfigError(f"{output_path}: is inside an input directory; choose another")
        self._image_directory = image_directory
        self._settings = settings
        self._options = options
        self._ledger = CostLedger(output_path, options.max_cost)
        self._has_deferred_cases = False
        self._output_directory = OutputDirectory(output_path, settings)
        self._output_directory.check_compatibility(overwrite=options.overwrite)
        self._has_masks = mask_directory is not None
        self._sources = find_sources(image_directory, mask_directory) if mask_directory else find_media(image_directory)
        self._scan = SourceScan(0)
        self.pending_cases: list[CaseSpec] = []
        self.upload_host: str | None = None

    def scan_inputs(self, on_mask_progress: Callable[[int, int], None]) -> None:
        """Read every input, make any frames and masks, and find the pending cases.

        Args:
            on_mask_progress: Called after each generated mask, with the finished count and the total.

        Raises:
            DatasetError: If there are no usable inputs.
            ModelError: If the model that makes the masks cannot be loaded.
            ConfigError: If that model needs masks itself.
        """
        scan = scan_sources(self._sources, self._settings) if self._has_masks else self._scan_media(on_mask_progress)
        root = self._image_directory if self._image_directory.is_dir() else self._image_directory.parent
        shadowless_count = 0
        for relative_path, reason in sorted(scan.unusable.items()):
            if reason == NO_SHADOW_REASON and not self._has_masks:
                shadowless_count += 1
            else:
                logger.warning("%s: skipped; %s", root / relative_path, reason)
        if shadowless_count:
            logger.warning(
                "Skipped %d images in which %s found no shadow", shadowless_count, self._settings.local_model
            )
        if not scan.specs:
            raise DatasetError(f"{self._image_directory}: contains no usable image")
        self._scan = scan
        self.pending_cases = find_pending_cases(scan.specs[: self._options.limit], self._output_directory)
        self.upload_host = self._host if self.pending_cases else None

    def _scan_media(self, on_mask_progress: Callable[[int, int], None]) -> SourceScan:
        output_path = self._output_directory.path
        is_temporary = self._options.dry_run and not output_path.exists()
        with TemporaryDirectory() if is_temporary else nullcontext(output_path / SOURCE_CACHE_NAME) as cache_directory:
            generator = SourceGenerator(Path(cache_directory), self._settings.local_model, self._options.frame_interval)
            scan = scan_sources(generator.generate_sources(self._sources, on_mask_progress), self._settings)
        scan.unusable |= generator.unusable
        scan.image_count += len(generator.unusable)
        return scan

    def build_workflow(self) -> Workflow:
        """Load the editor, the judge and the segmenter.

        Returns:
            The workflow to pass to `construct_dataset`.

        Raises:
            ConfigError: If the prompts or the API key are missing or invalid.
            ModelError: If the local model or the segmenter cannot be loaded.
            MissingDependencyError: If a required extra is not installed.
        """
        settings = self._settings
        prompts = Prompts(settings.prompts)
        if settings.is_paid:
            with require_extra("construct"):
                from unshade.construction.remote.agents import RemoteEditor, RemoteJudge
                from unshade.construction.remote.client import OpenAIClient

            cases_directory = self._output_directory.cases_directory
            client = OpenAIClient(cases_directory, self._ledger, self._options.prices, self._options.base_url)
        editor: Editor = (
            LocalEditor(settings.local_model) if settings.editor == "local" else RemoteEditor(client, settings, prompts)
        )
        judge: Judge = LocalJudge() if settings.judge == "local" else RemoteJudge(client, settings, prompts)
        return Workflow(settings, editor, judge, open_segmenter(settings.segmenter))

    def construct_dataset(self, workflow: Workflow, on_progress: Callable[[int, int], None]) -> Summary:
        """Construct the pending cases, until all are finished or the ledger stops.

        Replies to the requests in flight are stored, and the index is written, even after an error or an interrupt.

        Args:
            workflow: The result of `build_workflow`.
            on_progress: Called after each case, with the finished count and the total.

        Returns:
            The dataset's summary. Pass it to `check_completion`.

        Raises:
            OutputError: If another run is using the directory, or a file cannot be written.
        """
        output_directory = self._output_directory
        with output_directory.open_for_writing():
            self._ledger.read_journal()
            try:
                self._construct_cases(workflow, on_progress)
            finally:
                mark_removed_cases(output_directory, self._scan, self._image_directory)
                records = assign_splits(output_directory.read_records(), self._scan, self._settings.test_share)
                summary = write_index(
                    output_directory, records, self._scan, self._ledger.spent_usd, keep_failed=self._options.keep_failed
                )
        return summary

    def check_completion(self, summary: Summary) -> None:
        """Check that the run finished, and that the dataset is usable.

        Args:
            summary: The result of `construct_dataset`.

        Raises:
            DatasetError: If the run stopped early, a case was deferred, or `pairs.csv` has no rows.
        """
        path = self._output_directory.path
        if self._ledger.stop_reason or self._has_deferred_cases:
            reason = self._ledger.stop_reason or "some cases were deferred"
            raise DatasetError(f"{reason}; a rerun continues, and pays for nothing twice")
        if not summary["generated"]:
            raise DatasetError(f"{path}: every case was excluded")
        if summary["generated"] == len(summary["rejected"]):
            raise DatasetError(f"{path}: the judge failed every target, so pairs.csv is empty; see `keep_failed`")

    def _construct_cases(self, workflow: Workflow, on_progress: Callable[[int, int], None]) -> None:
        default_worker_count = DEFAULT_PAID_WORKER_COUNT if self._settings.is_paid else count_available_cpus()
        finished_count = 0
        with ThreadPoolExecutor(self._options.worker_count or default_worker_count) as pool:
            try:
                futures = [pool.submit(self._construct_case, workflow, spec) for spec in self.pending_cases]
                for future in as_completed(futures):
                    record = future.result()
                    if record is None or self._ledger.stop_reason:
                        continue
                    finished_count += 1
                    on_progress(finished_count, len(futures))
                    if record["status"] == "deferred":
                        self._has_deferred_cases = True
                    if "fault" in record:
                        logger.warning("%s: %s; %s", record["name"], record["status"], record["fault"])
            except BaseException:
                self._ledger.stop_requests("interrupted")
                logger.info("Waiting for the requests in flight, so that their replies are stored")
                raise

    def _construct_case(self, workflow: Workflow, spec: CaseSpec) -> CaseRecord | None:
        """Construct and store a case. Return its record, or None if the ledger stopped first."""
        if self._ledger.stop_reason:
            return None
        record = CaseRecord(
            name=spec.name,
            identity=spec.identity,
            source=spec.source.relative_path.as_posix(),
            crop=spec.window,
            scene=spec.scene,
        )
        try:
            case = load_case(spec, self._settings)
            if self._settings.normalise:
                case = workflow.editor.normalise(case)
                check_mask(case.mask)
            self._output_directory.write_triplet(case, workflow.generate_target(case, record))
            record["status"] = "done"
        except (ExcludedError, DeferredError) as error:
            record["status"] = "excluded" if isinstance(error, ExcludedError) else "deferred"
            record["fault"] = str(error)
        except StoppedError:
            return None
        self._output_directory.write_record(record)
        return record
