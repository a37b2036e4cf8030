"""The names that the library leaves in users' databases. Changing one needs a migration.

Each pattern also stores its node names and the keys of its `Var`s. It declares those itself, and
tests/compatibility/test_names.py holds them still.
"""

# Private state keys that any pattern may have.
JOURNAL = "_journal"
DETAILS_KEY = "_details"
ENDING_KEY = "_ending"
ASIDE = "_aside"  # the conversation of a pattern with an `input_key` or an `output_key`

# The keys of the dicts that hold a result, and a message or awkward text, in a private value.
PACKED_RESULT, PACKED_VALUE = "__agentpatterns_result", "__agentpatterns_value"

# The key of the dict that stands, in a nested pattern's checkpoint, for its parent's messages.
INHERITED = "__agentpatterns_inherited"

# In the checkpointer: the channels of a task's log, and the namespaces of a thread's claims.
MEMO_CHANNEL = "__agentpatterns_note"
WRITES_CHANNEL = "__agentpatterns_writes"
TALLIES_CHANNEL = "__agentpatterns_tallies"
ATTEMPTS_CHANNEL = "__agentpatterns_attempts"
PROGRESS_CHANNEL = "__agentpatterns_progress"
LASTING_NAMESPACE = "agentpatterns-lasting-"  # what nested graphs keep from turn to turn
CLAIMS_NAMESPACE = "agentpatterns-ledger-"
LEASE_NAMESPACE = "agentpatterns-lease"
CUTS_NAMESPACE = "agentpatterns-cuts-"  # what requests leave out of a long conversation
WORK_NAMESPACE = "agentpatterns-work"
REQUESTS_NAMESPACE = "agentpatterns-requests"

# In the metadata of the checkpoints below a pattern. Those of version 1 have none.
FORMAT_KEY, FORMAT_VERSION = "agentpatterns_format", 2

# The names of a task's memos.
METER_MEMO = "meter"
TRANSCRIPT_MEMO = "transcript"
SECONDS_MEMO = "seconds"
SENTENCES_MEMO = "sentences"
TOOL_RESULTS_MEMO = "witnessed"
UNCHECKED_MEMO = "unchecked"

# The slots of a request's claims, which have its id for a title, and those of its states.
ENTRY, VERDICT, SET_ASIDE = "entry", "verdict", "set_aside"
ASKING_AGAIN, SUCCESSOR = "asking_again", "successor"  # after `update_state` in its pause
UPDATES_SEEN = "updates_seen_"  # and a number of writes by `Command` that leave the request true
STATES_SUFFIX, GATE_PATH, BASELINE = "-states", "path", "baseline"
REQUEST_VERSION = 2
APPLIED_KEY = "agentpatterns_applied"  # in the metadata of the checkpoint with a request's update

# Requests of version 1, which are only read.
FILED_INDEX, TERMS, POSITION = "filed", "terms", "position"
APPROVALS_NAMESPACE = ("agentpatterns", "approvals")

# In the store.
INBOX_NAMESPACE = ("agentpatterns", "inbox")
BUDGET_NAMESPACE = ("agentpatterns", "budget")

# Marks on messages and pauses.
FEEDBACK_ID = "feedback-"  # begins the id of a rejected draft, and of the message with its problems
SYNTHETIC_ID = "stand-in-after-"  # begins the id of a message that was made up for a foreign graph
REQUEST_ID = "request-"  # begins the id of the message that holds the value of an `input_key`
RECOVERED_ID = "recovered-"  # begins the id of a message from a turn that was cut short
HANDOFF_MARK = "agentpatterns_handoff"  # in a tool's metadata and in its result's artifact
REPLACEMENT_MARK = "agentpatterns_replacement"  # in the metadata of a message that a guard replaced
REPLACES_MARK = "agentpatterns_replaces"  # in that of the next message, where messages only append
WHOLE_MESSAGE = "whole_message"  # in the metadata of the part of a message that a route gets
APPROVAL_PAYLOAD = "tool_approval"
PARSED_MARK = "agentpatterns_parsed"  # the key that gives an object's class
UNUSABLE_MARK = "agentpatterns_unusable"  # in a reply's metadata, for the node that got the reply
