"""From a request body to an answer: loaded versions, their schemas, and scoring."""
