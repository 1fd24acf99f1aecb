# Every minion whose pillar has the key skiff. With a top file of your own, list skiff there.
base:
  'skiff:*':
    - match: pillar
    - skiff
