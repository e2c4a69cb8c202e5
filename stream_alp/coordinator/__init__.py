"""The journal's single writer: it schedules requests, ingests labels and executes commands."""

from stream_alp.coordinator.coordinator import LabelCoordinator
from stream_alp.coordinator.journal_writer import StepResult
from stream_alp.coordinator.label_ingestion import OUTCOMES

__all__ = ["OUTCOMES", "LabelCoordinator", "StepResult"]
