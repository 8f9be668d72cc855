"""The store in Redis. Each account has one hash slot, so one script can commit all of a step."""
