"""Writes shop.csv: made-up logs of a kiosk, whose keeper orders by feel."""

import csv

import numpy as np

DEMAND = {"rain": 3, "cloud": 6, "sun": 12}
PRICE, COST, STORAGE = 3.0, 1.0, 0.5

rng = np.random.default_rng(0)
with open("shop.csv", "w", newline="") as file:
    table = csv.writer(file)
    table.writerow(["week", "day", "stock", "forecast", "order", "profit"])
    for week in range(2000):
        stock = 0
        for day in range(7):
            forecast, order = rng.choice(list(DEMAND)), rng.choice([0, 5, 10, 15])
            sold = min(stock + order, rng.poisson(DEMAND[forecast]))
            left = stock + order - sold
            profit = PRICE * sold - COST * order - STORAGE * left
            table.writerow([week, day, stock, forecast, order, profit])
            stock = left
