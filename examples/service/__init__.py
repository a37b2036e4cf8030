"""A support chat as a web service, with an inbox for reviewers. README.md says how to run it."""
