AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: intentmesh, a serverless router for AI agents

Parameters:
  CallerAuth:
    Type: String
    Default: bearer
    AllowedValues: [bearer, iam]
    Description: How callers prove who they are. With iam, they sign requests and are matched by role ARN.
  Shards:
    Type: Number
    Default: 4
    MinValue: 1
    MaxValue: 64
    Description: Over how many partitions each busy counter is spread.
  SecretPrefix:
    Type: String
    Default: intentmesh/
    AllowedPattern: "[A-Za-z0-9_.+=@-][A-Za-z0-9/_.+=@-]*"
    Description: The mesh may read the secrets, and the SSM parameters, whose names start with this.
  PeerArns:
    Type: CommaDelimitedList
    Default: ""
    Description: The Lambda functions, execute-api routes, AgentCore runtimes and Bedrock models that the mesh may invoke.
  JobsRunOn:
    Type: String
    Default: lambda
    AllowedValues: [lambda, containers]
    Description: With containers, the worker function takes no jobs, and only `intentmesh serve --stack` does.
  WorkerConcurrency:
    Type: Number
    Default: 5
    AllowedValues: [2, 5, 10, 25, 50, 100, 250, 500, 1000]
    Description: The most jobs that run at once. Keep it to half of the account's Lambda concurrency, which can be 10 in a new account.
  LiveStreams:
    Type: String
    Default: "false"
    AllowedValues: ["false", "true"]
    Description: Pass events on as they come, with API Gateway's response streaming. Otherwise they come in batches.
  SemanticLayerArn:
    Type: String
    Default: ""
    Description: The LayerArn output of layers/semantic/template.yaml, to match text with a model.
  AlarmTopicArn:
    Type: String
    Default: ""
    Description: An SNS topic that the alarms notify.
  MemoryMb:
    Type: Number
    Default: 1024
    MinValue: 256
    MaxValue: 10240
    Description: Memory for each function. CPU grows with it, to one core at 1769.
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731]

# A Ref to a number gives a string, which the MiniStack emulator cannot use as a concurrency.
Mappings:
  Numbers:
    "2": {Value: 2}
    "5": {Value: 5}
    "10": {Value: 10}
    "25": {Value: 25}
    "50": {Value: 50}
    "100": {Value: 100}
    "250": {Value: 250}
    "500": {Value: 500}
    "1000": {Value: 1000}

Conditions:
  UsesIam: !Equals [!Ref CallerAuth, iam]
  HasLambdaWorker: !Equals [!Ref JobsRunOn, lambda]
  HasLiveStreams: !Equals [!Ref LiveStreams, "true"]
  HasPeerArns: !Not [!Equals [!Join ["", !Ref PeerArns], ""]]
  HasSemanticLayer: !Not [!Equals [!Ref SemanticLayerArn, ""]]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]

Globals:
  Function:
    Runtime: python3.13
    Architectures: [x86_64]
    Handler: app.handler
    MemorySize: !Ref MemoryMb
    Timeout: 29 # the gateway's own limit
    LoggingConfig: {LogGroup: !Ref LogGroup}
    Layers:
      - !Ref MeshLayer
      - !If [HasSemanticLayer, !Ref SemanticLayerArn, !Ref AWS::NoValue]
    Environment:
      Variables:
        INTENTMESH_STACK: !Ref AWS::StackName
        INTENTMESH_TABLE: !Ref Table
        INTENTMESH_BUCKET: !Ref Bucket
        INTENTMESH_QUEUE_URL: !Ref JobQueue
        INTENTMESH_EVENT_BUS: !Ref EventBus
        INTENTMESH_KEY_SECRET: !Ref MeshKey
        INTENTMESH_SHARDS: !Ref Shards
        INTENTMESH_WORKERS: !Ref WorkerConcurrency
        INTENTMESH_MODEL_DIR: /opt/models

Resources:
  # Storage

  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: by_id_pk, AttributeType: S}
        - {AttributeName: by_id_sk, AttributeType: S}
        - {AttributeName: by_time_pk, AttributeType: S}
        - {AttributeName: by_time_sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      GlobalSecondaryIndexes:
        - IndexName: by_id
          KeySchema:
            - {AttributeName: by_id_pk, KeyType: HASH}
            - {AttributeName: by_id_sk, KeyType: RANGE}
          Projection:
            ProjectionType: INCLUDE
            NonKeyAttributes: [format, labels, expires_at, long_keys]
        - IndexName: by_time
          KeySchema:
            - {AttributeName: by_time_pk, KeyType: HASH}
            - {AttributeName: by_time_sk, KeyType: RANGE}
          Projection:
            ProjectionType: INCLUDE
            NonKeyAttributes: [format, labels, expires_at, long_keys]
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}

  # Kept with the table, whose items point into it.
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      OwnershipControls:
        Rules: [{ObjectOwnership: BucketOwnerEnforced}]
      LifecycleConfiguration:
        Rules:
          - {Id: results, Status: Enabled, Prefix: results/, ExpirationInDays: 40}

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TlsOnly
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition:
              Bool: {aws:SecureTransport: "false"}

  MeshKey:
    Type: AWS::SecretsManager::Secret
    Properties:
      Description: The mesh's own key. It seals queued tokens and signs callbacks.
      GenerateSecretString: {PasswordLength: 64, ExcludePunctuation: true}

  # Queues and events

  JobQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 960 # must outlast the worker's timeout; a running worker shortens it
      MessageRetentionPeriod: 1209600
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 10}

  HealthQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 90
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 5}

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  # A health event speaks for the peer that its `source` names. The bus lets a role use only the
  # source in its own intentmesh-peer tag, whatever else that role may do.
  EventBus:
    Type: AWS::Events::EventBus
    Properties:
      Name: !Ref AWS::StackName
      Policy:
        Version: "2012-10-17"
        Statement:
          - Sid: PeersSpeakOnlyForThemselves
            Effect: Deny
            Principal: "*"
            Action: events:PutEvents
            Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/${AWS::StackName}
            Condition:
              ForAnyValue:StringNotEquals:
                events:source:
                  - intentmesh
                  - intentmesh.peer.${aws:PrincipalTag/intentmesh-peer, '-'}

  # Heartbeats are batched. Events that stop traffic go straight to HealthFunction.
  HeartbeatRule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref EventBus
      EventPattern:
        source: [{prefix: intentmesh.peer.}]
        detail-type: [Peer Health]
        detail:
          state: [{anything-but: [draining, down]}]
      Targets: [{Id: queue, Arn: !GetAtt HealthQueue.Arn}]

  HealthQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref HealthQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt HealthQueue.Arn
            Condition:
              ArnEquals: {aws:SourceArn: !GetAtt HeartbeatRule.Arn}
          - Sid: OnlyTheBusVouchesForASource
            Effect: Deny
            Principal: "*"
            Action: sqs:SendMessage
            Resource: !GetAtt HealthQueue.Arn
            Condition:
              ArnNotEquals: {aws:SourceArn: !GetAtt HeartbeatRule.Arn}

  # Functions

  MeshLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata: {BuildMethod: makefile, BuildArchitecture: x86_64}
    Properties:
      Description: intentmesh and its pinned dependencies
      ContentUri: layers
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [x86_64]
      RetentionPolicy: Delete

  LogGroup:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  RouteFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Explains which peer would get a request
      CodeUri: functions/route
      Role: !GetAtt RouteRole.Arn

  IngestFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Takes delegations and delivers them
      CodeUri: functions/ingest
      Role: !GetAtt IngestRole.Arn
      Timeout: 900 # it answers within the gateway's limit, and slow work then goes on
      # Python's runtime cannot stream, so AWS's Lambda Web Adapter then takes its place.
      Handler: !If [HasLiveStreams, run.sh, app.handler]
      Layers: # beside those of Globals
        - Fn::If:
            - HasLiveStreams
            - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:753240598075:layer:LambdaAdapterLayerX86:27
            - !Ref AWS::NoValue
      Environment:
        Variables:
          AWS_LAMBDA_EXEC_WRAPPER: !If [HasLiveStreams, /opt/bootstrap, !Ref AWS::NoValue]
          AWS_LWA_INVOKE_MODE: response_stream
          AWS_LWA_PORT: "8080"
          AWS_LWA_READINESS_CHECK_PROTOCOL: tcp

  HealthFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Takes peers' health reports, and runs the probes and the card refresh
      CodeUri: functions/health
      Role: !GetAtt HealthRole.Arn
      Timeout: 55
      Events:
        Heartbeats:
          Type: SQS
          Properties:
            Queue: !GetAtt HealthQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
        StopTraffic:
          Type: EventBridgeRule
          Properties:
            EventBusName: !Ref EventBus
            Pattern:
              source: [{prefix: intentmesh.peer.}]
              detail-type: [Peer Health]
              detail:
                state: [draining, down]
        Upkeep:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)

  WorkerFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Delivers queued delegations and posts callbacks
      CodeUri: functions/worker
      Role: !GetAtt WorkerRole.Arn
      Timeout: 900
      # A waiting job queues its own next message. Lambda would take that for a runaway loop, and
      # drop the 16th. The job's deadline is what ends it.
      RecursiveLoop: Allow
      Events:
        Jobs:
          Type: SQS
          Properties:
            Queue: !GetAtt JobQueue.Arn
            BatchSize: 1 # so that a short job never waits for a long one
            Enabled: !If [HasLambdaWorker, true, false]
            ScalingConfig: # leaves room for the API
              MaximumConcurrency: !FindInMap [Numbers, !Ref WorkerConcurrency, Value]
            FunctionResponseTypes: [ReportBatchItemFailures]

  AdminFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Serves peers, config, history and the console
      CodeUri: functions/admin
      Role: !GetAtt AdminRole.Arn

  # Roles. A statement is written out, with a name, in the first role that needs it.

  RouteRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument: &lambda-assumes
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}
      Policies:
        - PolicyName: route
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - &write-logs
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt LogGroup.Arn
              - &read-items
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:BatchGetItem]
                Resource: !GetAtt Table.Arn
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !Sub ${Table.Arn}/index/by_id
              # To use up a one-time token, and to end an overdue call that `follows` names.
              - Effect: Allow
                Action: dynamodb:PutItem
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike: {dynamodb:LeadingKeys: ["jti#*", "call#*"]}
              # To read a large request that was answered `confirm`, when `follows` picks for it.
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub ${Bucket.Arn}/results/*
              - &read-catalogue
                Effect: Allow
                Action: s3:GetObject
                Resource: [!Sub "${Bucket.Arn}/catalogue/*", !Sub "${Bucket.Arn}/index/*"]
              - &tell-missing-from-denied
                Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
              - &read-secrets
                Effect: Allow
                Action: [secretsmanager:GetSecretValue, ssm:GetParameter]
                Resource:
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}*
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/${SecretPrefix}*
              - &encode-text
                Fn::If:
                  - HasPeerArns
                  - {Effect: Allow, Action: bedrock:InvokeModel, Resource: !Ref PeerArns}
                  - !Ref AWS::NoValue

  IngestRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument: *lambda-assumes
      Policies:
        - PolicyName: ingest
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - *write-logs
              - *read-items
              - *read-catalogue
              - *tell-missing-from-denied
              - *read-secrets
              - *encode-text
              - &write-items
                Effect: Allow
                Action: [dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !GetAtt Table.Arn
              - &leave-the-catalogue
                Effect: Deny
                Action: [dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAnyValue:StringLike: {dynamodb:LeadingKeys: [catalogue*]}
              - &query
                Effect: Allow
                Action: dynamodb:Query
                Resource: [!GetAtt Table.Arn, !Sub "${Table.Arn}/index/*"]
              - &leave-backlogs-and-take-signals
                Effect: Allow
                Action: dynamodb:DeleteItem
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike: {dynamodb:LeadingKeys: [backlog*, "signals#*"]}
              - &keep-results
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource: !Sub ${Bucket.Arn}/results/*
              - &queue-jobs
                Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt JobQueue.Arn
              - &read-mesh-key
                Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !GetAtt MeshKey.Id
              - &announce
                Effect: Allow
                Action: events:PutEvents
                Resource: !GetAtt EventBus.Arn
              - &call-peers
                Fn::If:
                  - HasPeerArns
                  - Effect: Allow
                    Action:
                      - lambda:InvokeFunction
                      - lambda:InvokeFunctionUrl
                      - execute-api:Invoke
                      - bedrock-agentcore:InvokeAgentRuntime
                      - bedrock-agentcore:GetAgentCard
                    Resource: !Ref PeerArns
                  - !Ref AWS::NoValue

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument: *lambda-assumes
      Policies:
        - PolicyName: worker
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - *write-logs
              - *read-items
              - *read-catalogue
              - *tell-missing-from-denied
              - *read-secrets
              - *write-items
              - *leave-the-catalogue
              - *leave-backlogs-and-take-signals
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !GetAtt Table.Arn
              - *keep-results
              - *queue-jobs
              - *read-mesh-key
              - *announce
              - *call-peers
              - Effect: Allow
                Action:
                  - sqs:ReceiveMessage
                  - sqs:DeleteMessage
                  - sqs:GetQueueAttributes
                  - sqs:ChangeMessageVisibility
                Resource: !GetAtt JobQueue.Arn

  HealthRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument: *lambda-assumes
      Policies:
        - PolicyName: health
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - *write-logs
              - *read-items
              - *read-catalogue
              - *tell-missing-from-denied
              - *read-secrets
              - *encode-text
              - &put-items
                Effect: Allow
                Action: dynamodb:PutItem
                Resource: !GetAtt Table.Arn
              - *queue-jobs
              - &keep-totals-and-vectors
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/results/usage-*
                  - !Sub ${Bucket.Arn}/results/vectors-*
              - *query
              - *call-peers
              - Effect: Allow
                Action: dynamodb:DeleteItem
                Resource: !GetAtt Table.Arn
              - &write-catalogue
                Effect: Allow
                Action: s3:PutObject
                Resource: [!Sub "${Bucket.Arn}/catalogue/*", !Sub "${Bucket.Arn}/index/*"]
              - Effect: Allow
                Action: s3:DeleteObject
                Resource: [!Sub "${Bucket.Arn}/catalogue/*", !Sub "${Bucket.Arn}/index/*"]
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt HealthQueue.Arn

  AdminRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument: *lambda-assumes
      Policies:
        - PolicyName: admin
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - *write-logs
              - *read-items
              - *read-catalogue
              - *tell-missing-from-denied
              - *read-secrets
              - *encode-text
              - *put-items
              - *queue-jobs
              - *keep-totals-and-vectors
              - *query
              - *write-catalogue
              - *read-mesh-key
              - *announce
              - *call-peers
              # A large request is deleted when an operator refuses it.
              - Effect: Allow
                Action: [s3:GetObject, s3:DeleteObject]
                Resource: !Sub ${Bucket.Arn}/results/*
              - Effect: Allow
                Action: dynamodb:UpdateItem
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike: {dynamodb:LeadingKeys: ["register#*"]}

  # For the role of a container that runs `intentmesh serve --stack`, which does every function's job.
  ServePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - *read-items
          - *query
          - *tell-missing-from-denied
          - *read-secrets
          - *read-mesh-key
          - *encode-text
          - *announce
          - *call-peers
          - Effect: Allow
            Action: [dynamodb:PutItem, dynamodb:UpdateItem, dynamodb:DeleteItem]
            Resource: !GetAtt Table.Arn
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
            Resource: !Sub ${Bucket.Arn}/*
          - Effect: Allow
            Action: [sqs:SendMessage, sqs:ReceiveMessage, sqs:DeleteMessage]
            Resource: !GetAtt JobQueue.Arn
          - Effect: Allow
            Action: cloudformation:DescribeStacks
            Resource: !Ref AWS::StackId

  # API

  Api:
    Type: AWS::Serverless::Api
    Properties:
      StageName: live
      OpenApiVersion: 3.0.1 # without it, SAM adds a second stage
      AlwaysDeploy: true # so that a change of CallerAuth reaches the stage
      EndpointConfiguration: {Type: REGIONAL}
      BinaryMediaTypes: ["*/*"] # bodies pass byte for byte, as base64
      DefinitionBody:
        openapi: 3.0.1
        info: {title: !Ref AWS::StackName, version: "1"}
        components:
          securitySchemes:
            sigv4:
              type: apiKey
              name: Authorization
              in: header
              x-amazon-apigateway-authtype: awsSigv4
        paths:
          /v1/route: &route
            get: &to-route
              security: !If [UsesIam, [{sigv4: []}], []]
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${RouteFunction.Arn}/invocations
            post: *to-route
          /v1/search: *route
          /api/mesh/router/routes: *route
          /v1/delegate: &ingest
            get: &to-ingest
              security: !If [UsesIam, [{sigv4: []}], []]
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                responseTransferMode: !If [HasLiveStreams, STREAM, !Ref AWS::NoValue]
                timeoutInMillis: !If [HasLiveStreams, 900000, !Ref AWS::NoValue]
                uri:
                  Fn::If:
                    - HasLiveStreams
                    - !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2021-11-15/functions/${IngestFunction.Arn}/response-streaming-invocations
                    - !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${IngestFunction.Arn}/invocations
            post: *to-ingest
            delete: *to-ingest
          /v1/delegations/{proxy+}: *ingest
          /v1/results/{proxy+}: *ingest
          /v1/chat/completions: *ingest
          /v1/models: *ingest
          /v1/models/{proxy+}: *ingest
          /api/mesh/intent: *ingest
          /a2a: *ingest
          /a2a/{proxy+}: *ingest
          /.well-known/{proxy+}: *ingest
          /mcp: *ingest
          /mcp/{proxy+}: *ingest
          /v1/health: &health
            get: &to-health
              security: !If [UsesIam, [{sigv4: []}], []]
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${HealthFunction.Arn}/invocations
            post: *to-health
          /api/mesh/router/health: *health
          /{proxy+}: &admin
            get: &to-admin
              security: !If [UsesIam, [{sigv4: []}], []]
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${AdminFunction.Arn}/invocations
            post: *to-admin
            put: *to-admin
            patch: *to-admin
            delete: *to-admin
          /: *admin
          /v1/{proxy+}: *admin
          /api/{proxy+}: *admin
          /api/mesh/{proxy+}: *admin
          # These need no signature, even when callers use IAM.
          /healthz: &public
            get: &to-public
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${AdminFunction.Arn}/invocations
            head: *to-public
          /readyz: *public
          /.well-known/jwks.json: *public
          /healthz/nonce: {post: *to-public}

  RouteApiPermission:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref RouteFunction
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: &from-api !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/*

  IngestApiPermission:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref IngestFunction
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: *from-api

  HealthApiPermission:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref HealthFunction
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: *from-api

  AdminApiPermission:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref AdminFunction
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: *from-api

  # Alarms and the dashboard

  UnknownOutcomeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A delegation may or may not have run. Find it in the history, and settle it.
      Namespace: intentmesh
      MetricName: delegations
      Dimensions: [{Name: stack, Value: !Ref AWS::StackName}, {Name: status, Value: unknown}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  BreakerOpenedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A peer keeps failing, and gets no traffic. The breaker_opened log line names it.
      Namespace: intentmesh
      MetricName: breaker_opened
      Dimensions: [{Name: stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  MeshErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The mesh has logged errors of its own for 3 minutes, such as a store that fails.
      Namespace: intentmesh
      MetricName: logged_errors
      Dimensions: [{Name: stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  IngestErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The ingest function crashed or timed out, so a caller got no answer.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref IngestFunction}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  IngestThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Delegations are being turned away. Raise the account's Lambda concurrency.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref IngestFunction}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  JobBacklogAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A queued job has waited for longer than any worker can run.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt JobQueue.QueueName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 2000
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A message failed on every try. Mend the cause, then redrive to the job queue.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Delegations by status", "region": "${AWS::Region}", "stacked": true,
            "metrics": [[{"id": "e1", "expression": "SEARCH('{intentmesh,stack,status} stack=\"${AWS::StackName}\" MetricName=\"delegations\"', 'Sum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Latency, ms", "region": "${AWS::Region}", "period": 60, "metrics": [
              ["intentmesh", "latency_ms", "stack", "${AWS::StackName}", {"stat": "p50"}],
              ["...", {"stat": "p99"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Each peer's share of attempts", "region": "${AWS::Region}", "view": "pie",
            "setPeriodToTimeRange": true,
            "metrics": [[{"id": "e1", "expression": "SELECT SUM(attempts) FROM intentmesh WHERE stack = '${AWS::StackName}' GROUP BY peer"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Attempts by peer and outcome", "region": "${AWS::Region}",
            "metrics": [[{"id": "e1", "expression": "SEARCH('{intentmesh,stack,peer,outcome} stack=\"${AWS::StackName}\" MetricName=\"attempts\"', 'Sum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Spend by caller, USD", "region": "${AWS::Region}",
            "metrics": [[{"id": "e1", "expression": "SEARCH('{intentmesh,stack,caller} stack=\"${AWS::StackName}\" MetricName=\"spend_usd\"', 'Sum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Refusals by code", "region": "${AWS::Region}",
            "metrics": [[{"id": "e1", "expression": "SEARCH('{intentmesh,stack,code} stack=\"${AWS::StackName}\" MetricName=\"refusals\"', 'Sum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Ingest function", "region": "${AWS::Region}", "period": 60, "metrics": [
              ["AWS/Lambda", "ConcurrentExecutions", "FunctionName", "${IngestFunction}", {"stat": "Maximum"}],
              [".", "Throttles", ".", ".", {"stat": "Sum"}],
              [".", "Errors", ".", ".", {"stat": "Sum"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Table throttles", "region": "${AWS::Region}", "period": 60, "metrics": [
              ["AWS/DynamoDB", "WriteThrottleEvents", "TableName", "${Table}", {"stat": "Sum"}],
              [".", "ReadThrottleEvents", ".", ".", {"stat": "Sum"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Waiting messages", "region": "${AWS::Region}", "period": 60, "metrics": [
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${JobQueue.QueueName}", {"stat": "Maximum"}],
              ["...", "${DeadLetterQueue.QueueName}", {"stat": "Maximum"}]]}}
        ]}

Outputs:
  Url:
    Description: The mesh's address, for INTENTMESH_URL
    Value: !Sub https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}/live
  A2aUrl:
    Description: The address for A2A clients. Without the final slash, some of them drop the stage
    Value: !Sub https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}/live/
  NextCommand:
    Description: No one is let in until a config is applied
    Value: !Sub intentmesh apply mesh.yaml --stack ${AWS::StackName}
  ServePolicyArn:
    Description: Attach it to the role of a container that runs `intentmesh serve --stack`
    Value: !Ref ServePolicy
  DashboardName:
    Value: !Ref Dashboard
  LogGroupName:
    Value: !Ref LogGroup
  # `intentmesh apply` finds the store through the rest.
  Table:
    Value: !Ref Table
  Bucket:
    Value: !Ref Bucket
  QueueUrl:
    Value: !Ref JobQueue
  EventBus:
    Value: !Ref EventBus
  KeySecret:
    Value: !Ref MeshKey
  Shards:
    Value: !Ref Shards
