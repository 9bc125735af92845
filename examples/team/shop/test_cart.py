import unittest

import cart


class Total(unittest.TestCase):
    def test_every_price_counts(self):
        self.assertEqual(cart.total([1, 2]), 3)
