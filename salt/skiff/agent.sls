{%- from 'skiff/map.jinja' import skiff, program, token_file, flags, install, secret with context %}
{%- if skiff.get('server') %}
include:
  - skiff.program

{#- A node that has joined needs no token. #}
{%- if skiff.get('token') %}
{{ secret('skiff-token', token_file, 'token') }}
{%- endif %}

{#- All minions may run at once, so this one waits for the master's. #}
{%- set command = program ~ ' join ' ~ skiff['server'] | quote ~ ' --replace-settings'
      ~ flags({'wait': skiff.get('wait', '5m')}) ~ flags(skiff.get('agent'))
      ~ (flags({'token-file': token_file}) if skiff.get('token') else '') %}
{{ install('skiff-agent', command, ['skiff-token'] if skiff.get('token') else []) }}
{%- else %}
skiff-agent:
  test.fail_without_changes:
    - comment: The pillar skiff:server must be the master's URL.
{%- endif %}
