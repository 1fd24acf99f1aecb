{#- Undoes the other states. The data stays, unless the pillar skiff:purge is true. #}
{%- from 'skiff/map.jinja' import skiff, binary, program, token_file, authority_file with context %}
{%- set purge = skiff.get('purge') is sameas true %}
{%- set installed = 'test -e ' ~ ('/var/lib/skiff/node' if purge else '/etc/systemd/system/skiff-agent.service') %}

{%- if binary %}
{#- An earlier clean-up may have kept the data and taken the program. #}
skiff-program-for-clean-up:
  file.managed:
    - name: {{ program }}
    - source: {{ binary['source'] | tojson }}
    {%- if binary.get('hash') %}
    - source_hash: {{ binary['hash'] | tojson }}
    {%- endif %}
    - mode: '0755'
    - replace: false
    - onlyif: {{ installed }}
    - require_in:
      - cmd: skiff-uninstall
{%- endif %}

skiff-uninstall:
  cmd.run:
    - name: {{ program }} uninstall{{ ' --purge --yes' if purge }}
    - onlyif: {{ installed }}

skiff-files-absent:
  file.absent:
    - names:
      - {{ token_file }}
      - {{ authority_file }}
      {%- if binary %}
      - {{ program }}
      {%- endif %}
    - require:
      - cmd: skiff-uninstall

skiff-settings-folder-absent:
  cmd.run:
    - name: rmdir /etc/skiff
    - onlyif: test -d /etc/skiff && test -z "$(ls -A /etc/skiff)"
    - require:
      - file: skiff-files-absent
