{%- from 'skiff/map.jinja' import binary, program with context %}
skiff-program:
{%- if binary %}
  file.managed:
    - name: {{ program }}
    - source: {{ binary['source'] | tojson }}
    {%- if binary.get('hash') %}
    - source_hash: {{ binary['hash'] | tojson }}
    {%- endif %}
    - mode: '0755'
    - show_changes: false
{%- else %}
  cmd.run:
    - name: echo 'Skiff is missing; install its package, or set the pillar skiff:binary:source.' >&2; exit 1
    - unless: command -v skiff
{%- endif %}
