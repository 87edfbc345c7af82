# kubectl apply -f examples/rayjob.yaml
#
# A KubeRay job on two nodes of eight GPUs. It needs an image with sweep installed, and a volume claim for the results.
# Run it again to resume. This has not run on a real Kubernetes cluster.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweep
spec:
  entrypoint: python -m sweep routine=bmm_bf16 shapes=llama70b device=cuda out=/results/llama70b
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      rayStartParams:
        disable-usage-stats: "true"
      template:
        spec:
          containers:
            - name: head
              image: YOUR_IMAGE # with ray[default], which job submission needs
              resources:
                limits: {cpu: 4, memory: 8Gi}
              volumeMounts:
                - {name: results, mountPath: /results}
          volumes:
            - name: results
              persistentVolumeClaim: {claimName: sweep-results}
    workerGroupSpecs:
      - groupName: gpus
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: YOUR_IMAGE
                resources:
                  limits: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 8}
