{%- from 'skiff/map.jinja' import skiff, program, token_file, authority_file, flags, install, secret with context %}
include:
  - skiff.program

{%- if skiff.get('token') %}
{{ secret('skiff-token', token_file, 'token') }}
{%- endif %}
{%- if skiff.get('authority') %}
{{ secret('skiff-authority', authority_file, 'authority') }}
{%- endif %}

{%- set command = program ~ ' install master --replace-settings --no-token'
      ~ flags(skiff.get('master')) ~ flags(skiff.get('agent'))
      ~ (flags({'token-file': token_file, 'token-ttl': skiff.get('token-ttl', '24h')}) if skiff.get('token') else '')
      ~ (flags({'authority-file': authority_file}) if skiff.get('authority') else '') %}
{{ install('skiff-master', command, (['skiff-token'] if skiff.get('token') else []) + (['skiff-authority'] if skiff.get('authority') else [])) }}
