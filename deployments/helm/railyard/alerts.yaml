# Prometheus rules. The chart wraps them in a PrometheusRule, and a plain Prometheus reads this file as it is.
groups:
  - name: railyard
    rules:
      - alert: RailyardRailUnhealthy
        expr: railyard_nic_fault{role="Compute", gpu!=""}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Rail {{ $labels.rail }} of {{ $labels.node }} is unhealthy: {{ $labels.reason }}"
          description: "GPU {{ $labels.gpu }} takes no new claims. Run kubectl rdma doctor {{ $labels.node }}."
      - alert: RailyardPodOnUnhealthyNIC
        expr: railyard_claim_device_info * on (node, nic) group_left (reason) railyard_nic_fault
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Claim {{ $labels.namespace }}/{{ $labels.claim }} has an unhealthy NIC: {{ $labels.reason }}"
          description: "Its job may hang or crawl. Run kubectl rdma explain -n {{ $labels.namespace }} {{ $labels.pod }}."
      - alert: RailyardRailDownOnManyNodes
        expr: count by (rail) (railyard_nic_fault{gpu!="", reason=~"LinkDown|WaitingForSubnetManager"}) >= 3
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Rail {{ $labels.rail }} is down on {{ $value }} nodes"
          description: Check that rail's switch, and the subnet manager.
      - alert: RailyardPortErrors
        expr: >-
          sum by (node, nic, rail) (increase(railyard_port_symbol_error_total[15m])) > 10
          or sum by (node, nic, rail) (increase(railyard_port_receive_errors_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "NIC {{ $labels.nic }} of {{ $labels.node }} counts errors"
          description: Clean or replace its cable before the port is taken out of use.
      - alert: RailyardRetransmissions
        expr: sum by (node, nic, rail, namespace, pod) (rate(railyard_hardware_local_ack_timeout_err_total[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Packets from NIC {{ $labels.nic }} of {{ $labels.node }} go unanswered"
          description: "The fabric drops them. Check PFC and the MTU with kubectl rdma doctor {{ $labels.node }}."
      - alert: RailyardPortPaused
        expr: rate(railyard_port_pause_seconds_total[5m]) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.node }} is paused {{ $value | humanizePercentage }} of the time"
          description: Look for a slow receiver, and check that ECN is on in the switches.
      - alert: RailyardClaimsFailing
        expr: increase(railyard_operation_errors_total[10m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} fails to {{ $labels.operation }} claims"
          description: The pods' Events and the plugin's log have the cause.
      - alert: RailyardAddressesRunningOut
        expr: railyard_pool_leased_addresses / railyard_pool_addresses > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has leased {{ $value | humanizePercentage }} of its addresses in {{ $labels.network }}"
          description: Pods will not start there once all are taken. Check the RDMANetwork's status and its block size.
      - alert: RailyardDown
        expr: up{job=~"railyard-plugin|railyard-controller"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.node }} does not answer"
          description: Pods that need it cannot start or end. Check its pod.
