rows = [
    dict(name=name, method=name.lower().replace('+', '_plus'))
    for name in [
        *['CC', 'RC', 'PRODEN', 'LWS', 'LWC', 'D2CNN', 'CRDPLL', 'PiCO', 'VALEN', 'IDGP'],
        *['ABLE', 'NEPLL', 'DIRK', 'PaPi', 'POP', 'CroSel', 'PiCO+', 'RECORDS', 'Rivals'],
    ]
]
