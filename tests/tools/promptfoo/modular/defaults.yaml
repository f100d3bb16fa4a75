vars: {currency: dollars}
assert:
  - {type: is-json}
