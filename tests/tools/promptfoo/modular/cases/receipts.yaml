- vars: {receipt: '{"total": 12, "paid": true}'}
  assert:
    - {type: equals, value: {paid: true, total: 12}}
- vars: {receipt: '{"total": 12, "tip": 1}'}
  assert:
    - {type: equals, value: {total: 12}}
- vars: {receipt: Twelve in all}
  assert:
    - {type: contains, value: Twelve}
