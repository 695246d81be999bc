#!/bin/sh
# Prints like a test suite, and fails.
printf '\033[1mChecking the cart\033[0m\n\n'
for check in 'an empty cart costs nothing' 'items add up' 'a coupon applies once' 'shipping is free over 50'; do
  sleep 0.3
  printf '  \033[32mpass\033[0m  %s\n' "$check"
done
printf '  \033[1;31mFAIL\033[0m  tax is rounded for each item\n\n'
sleep 0.2
printf 'expected a total of 42.00\n     got a total of 41.99\n' >&2
sleep 0.2
printf '\n\033[32m4 passed\033[0m, \033[31m1 failed\033[0m\n'
exit 3
