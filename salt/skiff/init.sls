{%- set role = salt['pillar.get']('skiff:role', 'agent') %}
{%- if role in ('master', 'agent') %}
include:
  - skiff.{{ role }}
{%- else %}
skiff-role:
  test.fail_without_changes:
    - comment: The pillar skiff:role must be master or agent.
{%- endif %}
