# Posts interest on the accumulated balances. Each day is a job of its own:
#   siding batch run interest.yaml --param day=2027-03-21
name: interest-{{day}}
table: card_info
where: status = 0 AND accumulated > 0
params: {yearly_rate: 0.0035}
sql:
  - SELECT sum(floor(accumulated * {{yearly_rate}} / 360)) AS interest FROM card_info WHERE {{chunk}}
  - count: posted
    run: INSERT INTO postings SELECT card_no, {{day}}, floor(accumulated * {{yearly_rate}} / 360) FROM card_info WHERE {{chunk}}
  - UPDATE card_info SET balance = balance + floor(accumulated * {{yearly_rate}} / 360), accumulated = 0 WHERE {{chunk}}
assert: posted = rows
checks: SELECT coalesce(sum(amount), 0) = {{interest}} AND count(*) = {{rows}} FROM postings WHERE posted = {{day}}
rebuild_indexes: postings
