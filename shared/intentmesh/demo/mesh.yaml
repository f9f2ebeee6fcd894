# The demo's mesh. Each `url` is replaced with the port that its agent gets, and each caller
# gets a new token.
router:
  selection: best
history:
  payloads: true
callers:
  - {id: ops, role: operator}
  - {id: planner, budget_usd_per_day: 5}
  - {id: support-bot, budget_usd_per_day: 2}
  - {id: reporter, budget_usd_per_day: 0.5}
  - {id: wordsmith}
peers:
  - id: units-east
    url: http://127.0.0.1/
    trust: verified
    skills:
      - &convert-units
        id: convert-units
        description: Convert a length, weight or volume from one unit to another
        examples:
          - convert 10 miles to kilometres
          - what is 70 kg in pounds
          - how many litres are in 3 gallons
          - 6 feet in metres
          - change 12 ounces into grams
        keywords: [km, cm, feet, inches, gallons]
        cost_usd: 0.0002
        effect: read
        idempotent: true
  - id: units-west
    url: http://127.0.0.1/
    trust: trusted
    skills: [*convert-units]
  - id: wordsmith
    url: http://127.0.0.1/
    trust: trusted
    skills:
      - id: text-statistics
        description: Count the words in a text and find the commonest
        examples:
          - count the words in this paragraph
          - how long is this sentence in words
          - which word appears most often here
          - give me statistics for this text
        cost_usd: 0.0005
        effect: read
        idempotent: true
  - id: calendar
    url: http://127.0.0.1/
    trust: trusted
    skills:
      - id: days-between
        description: Count the days between two dates
        examples:
          - how many days between 2031-05-01 and 2031-08-15
          - number of days from one date until another
          - how far apart are these two dates
        cost_usd: 0.0001
        effect: read
        idempotent: true
      - id: weekday
        description: Name the day of the week on which a date falls
        examples:
          - what day of the week is 2031-07-04
          - which weekday was that date
          - does this date fall on a Monday
        cost_usd: 0.0001
        effect: read
        idempotent: true
  - id: helpdesk
    url: http://127.0.0.1/
    trust: trusted
    skills:
      - id: open-ticket
        description: Open a support ticket about a problem
        examples:
          - open a ticket about my laptop
          - report that the wifi is broken
          - file a support request
          - "open a support ticket: the printer is jammed"
        cost_usd: 0.01
        effect: write
      - id: delete-ticket
        description: Delete a ticket for good
        examples:
          - delete ticket 7
          - remove that ticket permanently
          - erase the ticket that I filed
        keywords: [delete]
        effect: destructive
