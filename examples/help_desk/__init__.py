"""Help desk: knowledge, tool and delivery subgraphs, in which waiting is a status.

graph.py puts it together, and limits.py has every number. No run is ever left paused: a request
that needs a person is filed, the turn ends `pending`, and the conversation goes on. team.py does
the same job with two tool agents, for contrast.

python -m help_desk                                    a tour that saves nothing
python -m help_desk "How do I set up the VPN?" --spans
python -m help_desk "Give me access to payroll"        waits for approval
python -m help_desk.review                             lists what waits
python -m help_desk.review approve ID
python -m help_desk --worst-case

Both commands take --model PROVIDER:NAME, --db FILE and --team.
"""
