"""Spans, metrics and logs. All are made from the bodies of committed records, which hold nothing that anybody wrote."""
