# GSMA TAP 3.12: a transfer batch, or a notification, which has no calls.
ber: {class: application, records: 1/3, empty: 2}
trailer: {count: 15/43}
drop: {field: chargeable, is: 0}
fields:
  sender: {header: [4/196, 196], required: true}
  recipient: {header: [4/182, 182], required: true}
  test: {header: [4/110, 110], map: {}, otherwise: -test}
  chargeable: {field: test, map: {}, otherwise: 0, default: 1, as: integer}
  # Each pair of operators numbers its files, and its test files apart from the others.
  element: {template: "{sender}-{recipient}{test}"}
  file_sequence: {header: [4/109, 109], required: true}
  currency: {header: 5/210, default: SDR}
  charge_places: {header: 5/244, decode: integer, as: integer}

  # The paths are those of a call made, a call received, a data session and a supplementary service.
  served: {from: [147/427/199/152, 153/427/199/152, 114/115/427/199/152, 427/199/152], decode: bcd, number: international}
  imsi: {from: [147/427/199/129, 153/427/199/129, 114/115/427/199/129, 427/199/129], decode: bcd}
  imei: {from: 429/128, decode: bcd}
  start: {from: [147/44/16, 153/44/16, 114/44/16, 206/74/16], time: yyyyMMddHHmmss, zone_field: utc_offset, required: true}
  utc_offset:
    from: [147/44/232, 153/44/232, 114/44/232, 206/74/232]
    decode: integer
    header_map: {entries: 6/234/233, key: 232, value: 231}
    required: true
  duration: {from: [147/223, 153/223, 114/223], decode: integer}
  # The charge of type 00 is the total of the others in its list.
  charge_units: {from: [38/39/70/69/64/63(71=00)/62, 121/70/69/64/63(71=00)/62, 206/69/64/63(71=00)/62], take: sum}
  camel_fee_units: {from: 57/422, take: sum, default: 0}
  charged_units: {field: charge_units, default: 0}
  total_units: {calc: charged_units + camel_fee_units}
  charge: {calc: "shift(charge_units, charge_places)"}
kinds:
  mo:
    when: 9
    fields:
      type: &call {field: teleservice, map: {20: sms, 21: sms, 22: sms}, otherwise: voice, default: voice}
      teleservice: {from: 38/39/36/426/218}
      called: {from: 147/89/407, decode: bcd, number: international}
      dialled: {from: 147/89/279}
      # A message's called number is that of the message center.
      destination: {from: 147/89/419}
      other: {field: [destination, called, dialled]}
  mt:
    when: 10
    fields:
      type: *call
      teleservice: {from: 38/39/36/426/218}
      calling: {from: 153/41/405, decode: bcd, number: international}
      originator: {from: 153/41/425}
      other: {field: [originator, calling]}
  gprs:
    when: 14
    type: data
    fields:
      up: {from: 121/251, decode: integer, required: true}
      down: {from: 121/250, decode: integer, required: true}
      apn: {from: 114/116/261}
      charging_id: {from: 114/72, decode: integer}
  supplementary:
    when: 11
    type: vas
    fields:
      service: {from: 206/209}
