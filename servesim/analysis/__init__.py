"""From records to answers: metrics, summaries, search, validation and plots."""
