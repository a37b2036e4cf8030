"""Retail support: a supervisor over three specialists, with what production needs around it.

graph.py puts it together, and limits.py has every number. It shows approval of refunds above $200,
budgets per conversation and per customer, timeouts at three levels, retries with a fallback, a
scope gate, replies that are checked and regenerated, and a handover to a person.

python -m retail_support                                     a tour that saves nothing
python -m retail_support "Where is order 1001?"
python -m retail_support "Refund ORD-1002" --thread refund   waits for approval
python -m retail_support.staff                               lists what waits
python -m retail_support.staff approve ID

Both commands take --model PROVIDER:NAME, and --db with a SQLite file, postgresql://... or
redis://... The customer ana has the orders 1001 to 1003, and ben has 2001.
"""
