"""Simulated services: a classifier, a ledger and a bank."""

from streamflow import ActivityError, Context, activity

ACCOUNTS = {"paper": "office", "toner": "office", "server": "hardware", "train": "travel"}


@activity("invoices.classify")
def classify_invoice(body: dict) -> dict:
    for word in body["text"].lower().split():
        if word in ACCOUNTS:
            return {"account": ACCOUNTS[word], "confidence": 0.95}
    return {"account": "other", "confidence": 0.3}


@activity("ledger.post")
def post_entry(body: dict, ctx: Context) -> dict:
    return {"entry": f"{body['account']}/{ctx.key}"}


@activity("ledger.reverse")
def reverse_entry(body: dict) -> dict:
    return {"reversed": body["entry"]}


@activity("bank.transfer", idempotent=False)
def transfer_funds(body: dict, ctx: Context) -> dict:
    if body["to"] == "closed-account":
        raise ActivityError("the supplier's account is closed", status=422)
    return {"reference": f"transfer-{ctx.key}"}
