# What each role is given, and whom it calls.
gateway: {needs: [services, uploads, files], calls: [scheduler, api]}
api: {needs: [services, database, files, operator], calls: [feeder]}
feeder: {needs: [services, database, cache], calls: []}
scheduler: {needs: [services, database, cache], calls: [feeder, transitioner]}
transitioner: {needs: [services, database], calls: [validator, credit, assimilator, feeder]}
validator: {needs: [services, files, scripts], calls: []}
credit: {needs: [services, database], calls: []}
assimilator: {needs: [services, database, files, scripts], calls: []}
janitor: {needs: [services, database, files], calls: []}
