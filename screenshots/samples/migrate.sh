#!/bin/sh
# Prints like a migration, to have colours, stderr and a progress bar in the pictures.
printf '\033[1mMigrating shop from 0032 to %s\033[0m\n\n' "$2"
for step in 0033_carts 0034_cart_items 0035_coupons 0036_addresses 0037_shipments 0038_refunds 0039_invoices \
  0040_tax_rates 0041_order_events; do
  sleep 0.7
  printf '  applying \033[36m%-20s\033[0m \033[32mok\033[0m\n' "$step"
done
sleep 0.2
printf '  \033[33mwarning:\033[0m orders is large, so it is copied in batches\n' >&2
sleep 0.2
bar=''
for percent in $(seq 5 5 100); do
  bar="$bar━━"
  printf '\r  applying \033[36m%-20s\033[0m %3d%% \033[34m%s\033[0m' 0042_orders "$percent" "$bar"
  sleep 0.5
done
echo
