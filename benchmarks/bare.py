"""The baseline: what one writes instead of using a harness. python bare.py URL WORKERS"""

import csv
import sys
from concurrent.futures import ThreadPoolExecutor

import openai

url, workers = sys.argv[1:]
completions = openai.OpenAI(base_url=url).chat.completions


def grade(row: dict[str, str]) -> list[str]:
    reply = completions.create(model="m", messages=[{"role": "user", "content": row["input"]}])
    answer = reply.choices[0].message.content or ""
    return [row["id"], "pass" if answer == row["expected"] else "fail", answer]


with open("tests.csv", newline="") as sheet, open("bare.csv", "w", newline="") as results:
    writer = csv.writer(results)
    writer.writerow(["id", "status", "actual"])
    with ThreadPoolExecutor(int(workers)) as pool:
        writer.writerows(pool.map(grade, csv.DictReader(sheet)))
