"""What can be done to the chart. Commands, pages and protocols are thin fronts over these."""
