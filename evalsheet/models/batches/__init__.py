"""The providers' batch APIs: half the price, and an answer within a day."""
