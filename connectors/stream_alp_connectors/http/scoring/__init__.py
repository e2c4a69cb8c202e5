"""The prediction and feedback API behind `stream-alp serve`."""
