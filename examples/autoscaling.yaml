# Keeps the Deployment of quickstart.yaml at half of the CPU that it requests, and has more replicas ready on weekdays.
apiVersion: autoscaling.karmada.io/v1alpha1
kind: FederatedHPA
metadata:
  name: web
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: web
  minReplicas: 3
  maxReplicas: 12
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 50
---
apiVersion: autoscaling.karmada.io/v1alpha1
kind: CronFederatedHPA
metadata:
  name: office-hours
spec:
  scaleTargetRef:
    apiVersion: autoscaling.karmada.io/v1alpha1
    kind: FederatedHPA
    name: web
  rules:
    - name: morning
      schedule: "0 8 * * mon-fri"
      timeZone: Europe/Oslo
      targetMinReplicas: 6
    - name: evening
      schedule: "0 18 * * mon-fri"
      timeZone: Europe/Oslo
      targetMinReplicas: 3
