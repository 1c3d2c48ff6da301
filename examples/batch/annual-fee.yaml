# Charges the annual fee. A card that cannot pay is marked overdue.
name: annual-fee-{{year}}
table: card_info
where: status = 0
params: {year: 2027, fee: 1000}
sql:
  - count: failed
    run: INSERT INTO card_fail SELECT card_no, {{fee}}, balance FROM card_info WHERE {{chunk}} AND balance < {{fee}}
  - count: succeeded
    run: INSERT INTO card_succ SELECT card_no, {{fee}}, balance - {{fee}} FROM card_info WHERE {{chunk}} AND balance >= {{fee}}
  - UPDATE card_info SET overdue = 1 WHERE {{chunk}} AND balance < {{fee}}
  # MySQL assigns from left to right, so the balance comes last.
  - count: debited
    run: |
      UPDATE card_info
      SET accumulated = accumulated + balance, check_code = (balance - {{fee}}) * 31 % 999983, balance = balance - {{fee}}
      WHERE {{chunk}} AND balance >= {{fee}}
assert:
  - succeeded + failed = rows
  - debited = succeeded
