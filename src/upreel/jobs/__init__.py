"""A job: plan, run the chunks, join and verify."""
